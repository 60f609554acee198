//! The small languages of a spec: those of every kind, and quantities and rates.

use crate::api::gateway::limits;
pub use crate::api::syntax::*;

/// Whether no host on a network can have it.
pub(super) fn is_special(address: std::net::IpAddr) -> bool {
    address.is_loopback()
        || address.is_unspecified()
        || address.is_multicast()
        || address == std::net::Ipv4Addr::BROADCAST
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// A Kubernetes quantity that is not negative, in billionths, which is the precision that Kubernetes keeps.
pub fn quantity(text: &str) -> Option<u128> {
    let (number, suffix) = split_number(text.strip_prefix('+').unwrap_or(text));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (binary, decimal): (u32, i32) = if let Some(step) =
        (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).find(|(_, name)| *name == suffix)
    {
        (step.0, 0)
    } else if let Some(step) = (-3..).zip(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).find(|s| s.1 == suffix) {
        (0, step.0 * 3)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into())
    };
    let exponent = 9 + decimal - i32::try_from(fraction.len()).ok()?;
    let (value, scale) = (digits.checked_mul(1024u128.pow(binary))?, 10u128.checked_pow(exponent.unsigned_abs())?);
    if exponent < 0 { Some(value.div_ceil(scale)) } else { value.checked_mul(scale) }
}

/// A bare number of Mbit/s, or bit/s with a suffix, rounded up to Mbit/s.
pub(super) fn mbps(text: &str) -> Option<u64> {
    let mbps = match split_number(text) {
        (number, "") => number.parse().ok()?,
        (number, "M" | "Mi" | "G" | "Gi") if !number.ends_with('.') => quantity(text)?.div_ceil(10u128.pow(15)),
        _ => return None,
    };
    u64::try_from(mbps).ok().filter(|mbps| *mbps <= limits::MBPS)
}

//! The small languages of a spec: addresses, names, labels, quantities and rates. An error is a whole message.

use std::net::IpAddr;

use ipnet::IpNet;

use super::report::Quoted;
use crate::api::gateway::limits;

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn has_leading_zero(number: &str) -> bool {
    is_digits(number) && number.len() > 1 && number.starts_with('0')
}

pub(super) fn address(text: &str) -> Result<IpAddr, String> {
    let shown = Quoted(text);
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() != address => {
            Err(format!("{shown} is ambiguous: it is an IPv4 address in IPv6 form; write {}", address.to_canonical()))
        }
        Ok(address) => Ok(address),
        Err(_) if text.split('.').count() == 4 && text.split('.').any(has_leading_zero) => {
            Err(format!("{shown} is ambiguous: some programs read a leading zero as octal; remove it"))
        }
        Err(_) if text.parse::<IpNet>().is_ok() => {
            Err(format!("{shown} is not an IP address; remove the prefix length"))
        }
        Err(_) => Err(format!("{shown} is not an IP address")),
    }
}

/// A CIDR, with any host bits still set, or a bare address.
pub(super) fn network(text: &str) -> Result<IpNet, String> {
    let Some((host, length)) = text.split_once('/') else { return address(text).map(IpNet::from) };
    let host = address(host).map_err(|reason| format!("{} is not a CIDR: {reason}", Quoted(text)))?;
    let length = length.parse().ok().filter(|_| is_digits(length) && !has_leading_zero(length));
    length.and_then(|length| IpNet::new(host, length).ok()).ok_or_else(|| {
        let most = IpNet::from(host).prefix_len();
        format!("{} is not a CIDR: the prefix length must be from 0 to {most}, with no leading zero", Quoted(text))
    })
}

/// The networks of a list that parse.
pub(super) fn networks(list: &[String]) -> impl Iterator<Item = IpNet> {
    list.iter().filter_map(|text| network(text).ok())
}

/// Whether `text` begins and ends with an `edge` character and has only those and `inner` ones between.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

/// Whether `text` can name an object: a DNS subdomain.
pub(super) fn is_name(text: &str) -> bool {
    text.len() <= limits::NAME
        && text.split('.').all(|part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-"))
}

pub fn name(text: &str) -> Result<(), String> {
    is_name(text).then_some(()).ok_or_else(|| {
        format!("{} is not an object's name: use up to 253 lower-case letters, digits, '-' and '.'", Quoted(text))
    })
}

fn is_label_part(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

const LABEL_PART: &str = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

pub(super) fn label_key(text: &str) -> Result<(), String> {
    let valid =
        text.split_once('/').map_or_else(|| is_label_part(text), |(to, rest)| is_name(to) && is_label_part(rest));
    valid.then_some(()).ok_or_else(|| {
        format!("{} is not a label key: after an optional domain and '/', use {LABEL_PART}", Quoted(text))
    })
}

pub(super) fn label_value(text: &str) -> Result<(), String> {
    let valid = text.is_empty() || is_label_part(text);
    valid.then_some(()).ok_or_else(|| format!("{} is not a label value: use {LABEL_PART}", Quoted(text)))
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// A Kubernetes quantity that is not negative, in billionths, which is the precision that Kubernetes keeps.
pub(super) fn quantity(text: &str) -> Option<u128> {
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

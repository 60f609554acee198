//! The rules for `spec.bgp`, and for the `BgpConf` that may stand in its place.

use std::{collections::BTreeMap, net::IpAddr};

use agent::settings::{self, BgpPeer, Password};
use k8s_openapi::jiff::SignedDuration;

use super::{
    Subject, find_named,
    report::{FindingsBuilder, Quoted},
    syntax,
};
use crate::{
    api::{
        gateway::{limits, v2},
        net::Family,
        views::{BgpConfSpec, Subnet},
    },
    egress::spec::{Bgp, Spec},
};

const HOLD_SECONDS: u16 = 9;
const CONNECT_RETRY_SECONDS: u16 = 5;

pub(super) fn parse(subject: &Subject, egress_ips: &[IpAddr], report: &mut FindingsBuilder) -> Option<Bgp> {
    let (spec, name) = (subject.spec, &subject.spec.bgp_conf);
    let external = subject.cluster.subnets.named(&spec.external.subnet).map(AsRef::as_ref);
    if let Some(bgp) = &spec.bgp {
        if !name.is_empty() {
            report.error("spec.bgpConf", "cannot be set together with spec.bgp; remove one of them");
        }
        let (own, secrets) = own(bgp, external, report);
        if let Some(fault) = unannounced(&own, egress_ips, external).filter(|_| own.peers.len() == bgp.peers.len()) {
            report.error("spec.bgp.peers", fault);
        }
        if egress_ips.is_empty() && spec.sources.iter().all(|source| source.snat != Some(false)) {
            report.warn("spec.bgp", "has nothing to announce; list egressIPs, or sources with snat: false");
        }
        return Some(Bgp::Own(own, secrets));
    }
    let conf = (!name.is_empty()).then(|| find_named(&subject.cluster.bgp_confs, name, "spec.bgpConf", report))?;
    // No error, as an edit of the BgpConf must not make a stored spec invalid.
    let faults = conf.map(|conf| of_conf(&conf.spec).map(|bgp| unannounced(&bgp, egress_ips, external)));
    if let Some(Err(fault) | Ok(Some(fault))) = faults {
        report.warn("spec.bgpConf", format_args!("the gateway cannot use BgpConf {name} yet: {fault}"));
    }
    if conf.is_some_and(|conf| conf.spec.password.is_some()) {
        let message =
            "its password is copied to an annotation of the gateway's pods; spec.bgp of v2 takes one from a Secret";
        report.warn("spec.bgpConf", message);
    }
    if conf.is_some_and(|conf| conf.spec.graceful_restart) {
        report.warn("spec.bgpConf", "its gracefulRestart has no effect, as a replica that stops must lose its routes");
    }
    Some(Bgp::Conf(name.clone()))
}

pub(super) fn check_families(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let Some(Bgp::Own(bgp, _)) = &spec.bgp else { return };
    let untranslated = subject.all_networks(&spec.untranslated);
    let has_peer = |family| bgp.peers.iter().any(|peer| Family::of(peer.address) == family);
    for family in Family::ALL.into_iter().filter(|it| !untranslated.of_family(*it).is_empty() && !has_peer(*it)) {
        let message = format!("none has {family}, so those addresses of sources with snat: false need a static route");
        report.warn("spec.bgp.peers", message);
    }
}

fn asn(number: i64) -> Result<u32, String> {
    let fitting = u32::try_from(number).ok().filter(|number| (1..u32::MAX).contains(number));
    let instead = if number == 0 { "and is required".into() } else { format!("not {number}") };
    fitting.ok_or_else(|| format!("must be from 1 to {}, {instead}", u32::MAX - 1))
}

fn peer_address(text: &str, earlier: &[BgpPeer]) -> Result<IpAddr, String> {
    match syntax::address(text)? {
        address if earlier.iter().any(|peer| peer.address == address) => {
            Err(format!("{address} is listed twice; remove one"))
        }
        address if syntax::is_special(address) => Err(format!("{address} is not the address of a router")),
        IpAddr::V6(address) if address.is_unicast_link_local() => {
            Err(format!("{address} is link-local; use the router's global address"))
        }
        address => Ok(address),
    }
}

fn with_timers(hold_time: u16, keepalive_time: Option<u16>, connect_retry_time: Option<u16>) -> settings::Bgp {
    settings::Bgp {
        hold_time,
        keepalive_time: keepalive_time.unwrap_or(u16::MAX).min(hold_time / 3),
        connect_retry_time: connect_retry_time.unwrap_or(CONNECT_RETRY_SECONDS),
        ..settings::Bgp::default()
    }
}

/// Returns the Secrets too.
fn own(
    bgp: &v2::Bgp,
    external: Option<&Subnet>,
    report: &mut FindingsBuilder,
) -> (settings::Bgp, BTreeMap<String, (String, String)>) {
    let hold_time =
        report.within(bgp.hold_time_seconds.unwrap_or(HOLD_SECONDS.into()), 3, u16::MAX, "spec.bgp.holdTimeSeconds");
    let local_asn = asn(bgp.local_asn).map_err(|reason| report.error("spec.bgp.localASN", reason)).unwrap_or_default();
    if bgp.peers.is_empty() {
        report.error("spec.bgp.peers", "is empty; list a router");
    }
    report.at_most("spec.bgp.peers", bgp.peers.len(), limits::BGP_PEERS, "entries");
    let (mut peers, mut secrets) = (Vec::new(), BTreeMap::new());
    for (index, peer) in bgp.peers.iter().enumerate().take(limits::BGP_PEERS) {
        let mut refuse =
            |field: &str, reason: String| report.error(format_args!("spec.bgp.peers[{index}].{field}"), reason);
        let password = peer.password_secret_ref.as_ref().map(|v2::SecretKey { name, key }| {
            syntax::name(name).unwrap_or_else(|reason| refuse("passwordSecretRef.name", reason));
            if ["", "."].contains(&key.as_str())
                || key.starts_with("..")
                || !key.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
            {
                refuse("passwordSecretRef.key", format!("{} is not a key of a Secret", Quoted(key)));
            }
            let file = format!("{name}/{key}");
            secrets.insert(file.clone(), (name.clone(), key.clone()));
            Password::File(file)
        });
        let asn = asn(peer.asn).map_err(|reason| refuse("asn", reason)).unwrap_or_default();
        match peer_address(&peer.address, &peers).map(|address| (address, Family::of(address))) {
            Ok((_, family)) if external.is_some_and(|it| !it.blocks.is_empty() && it.block(family).is_none()) => {
                refuse("address", format!("the external subnet has no {family} to reach it from"));
            }
            Ok((address, _)) => peers.push(BgpPeer { address, asn, password }),
            Err(reason) => refuse("address", reason),
        }
    }
    (settings::Bgp { local_asn, peers, ..with_timers(hold_time, None, None) }, secrets)
}

/// An error names the field.
pub fn of_conf(conf: &BgpConfSpec) -> Result<settings::Bgp, String> {
    // Go writes a duration that is not set as 0s.
    let seconds = |field: &str, text: &str, least: u16| {
        let duration = if text.is_empty() { Some(SignedDuration::ZERO) } else { text.parse().ok() };
        match duration.and_then(|it| u16::try_from(it.as_secs()).ok()) {
            Some(0) => Ok(None),
            Some(seconds) if seconds >= least => Ok(Some(seconds)),
            _ => Err(format!("{field} must be a duration from {least}s to {}s, not {}", u16::MAX, Quoted(text))),
        }
    };
    let timers = with_timers(
        seconds("holdTime", &conf.hold_time, 3)?.unwrap_or(HOLD_SECONDS),
        seconds("keepaliveTime", &conf.keepalive_time, 1)?,
        seconds("connectTime", &conf.connect_time, 1)?,
    );
    if !(1..=limits::BGP_PEERS).contains(&conf.neighbours.len()) {
        return Err(format!("neighbours must have from 1 to {} entries", limits::BGP_PEERS));
    }
    let (mut peers, peer_asn) = (Vec::new(), asn(conf.peer_asn).map_err(|reason| format!("peerASN {reason}"))?);
    for text in &conf.neighbours {
        let address = peer_address(text.trim(), &peers).map_err(|reason| format!("neighbours: {reason}"))?;
        peers.push(BgpPeer { address, asn: peer_asn, password: conf.password.clone() });
    }
    let router_id = Some(&conf.router_id).filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    Ok(settings::Bgp {
        local_asn: asn(conf.local_asn).map_err(|reason| format!("localASN {reason}"))?,
        router_id: router_id.map_err(|_| format!("routerId {} is not an IPv4 address", Quoted(&conf.router_id)))?,
        peers,
        ..timers
    })
}

/// Why replies to an egress address outside the external subnet would find no way back.
pub fn unannounced(bgp: &settings::Bgp, egress_ips: &[IpAddr], external: Option<&Subnet>) -> Option<String> {
    let has_peer = |address: &IpAddr| bgp.peers.iter().any(|peer| peer.address.is_ipv4() == address.is_ipv4());
    let address = egress_ips.iter().find(|it| external.is_some_and(|subnet| subnet.lacks(**it)) && !has_peer(it))?;
    Some(format!(
        "no peer would learn {address}, which is outside the external subnet; add an {} one",
        Family::of(*address)
    ))
}

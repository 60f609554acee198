//! What BIRD is told to announce, and the rules that let its sessions in.
//!
//! BIRD takes no route from a peer, and has no protocol that writes to the kernel.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::interfaces::Interfaces;
use super::nft_text::{header, joined};
use crate::Family;
use crate::report::BgpSession;
use crate::settings::{Bgp, BgpPeer, Settings};

const PORT: u16 = 179;
/// The longest key of TCP's MD5 option.
const MOST_PASSWORD_BYTES: usize = 80;

/// What one replica announces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Announcement {
    pub prefixes: Vec<IpNet>,
    pub held: Vec<IpAddr>,
    /// That of the election in which it took them.
    pub term: u64,
}

/// A password that can stand between quotes, which have no escapes in BIRD's configuration.
pub struct Quotable(String);

impl Quotable {
    /// The end of a file's last line is no part of it.
    pub fn new(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches(['\r', '\n']);
        if !(1..=MOST_PASSWORD_BYTES).contains(&text.len()) {
            Err(format!("its password must have from 1 to {MOST_PASSWORD_BYTES} bytes"))
        } else if text.contains(|it: char| it == '"' || it.is_control()) {
            Err("its password may have no double quote and no control character".into())
        } else {
            Ok(Self(text.into()))
        }
    }
}

pub fn rules(interfaces: &Interfaces, settings: &Settings) -> Vec<String> {
    let peers = settings.bgp.iter().flat_map(|bgp| &bgp.peers).map(|peer| peer.address);
    let peers = joined(peers.filter(|address| Family::of(*address) == interfaces.family()));
    let from = format!("iif {} {} saddr {{ {peers} }}", interfaces.external.link().index, header(interfaces.family()));
    let rules = [
        format!("input {from} tcp dport {PORT} accept"),
        format!("input {from} tcp sport {PORT} ct direction reply accept"),
    ];
    if peers.is_empty() { Vec::new() } else { rules.into() }
}

fn protocol_name(peer: IpAddr) -> String {
    format!("peer_{}", peer.to_string().replace(['.', ':'], "_"))
}

/// A session carries the routes of its own family, with the pod's external address as the next hop.
pub fn configuration(
    bgp: &Bgp,
    sessions: &[(&BgpPeer, &Interfaces, Option<Quotable>)],
    Announcement { prefixes, held, term }: &Announcement,
) -> String {
    let Bgp { local_asn, hold_time, keepalive_time, connect_retry_time, .. } = bgp;
    let own_id = sessions.iter().map(|(_, it, _)| match it.external.ip() {
        IpAddr::V4(address) => (0, address),
        IpAddr::V6(address) => (1, Ipv4Addr::from(address.octets().last_chunk().copied().unwrap_or_default())),
    });
    let id = bgp.router_id.or(own_id.min().map(|(_, id)| id)).unwrap_or(Ipv4Addr::LOCALHOST).max(Ipv4Addr::from(1));
    let mut text =
        format!("router id {id};\nlog stderr {{ warning, error, auth, fatal, bug }};\nprotocol device {{ }}\n");
    for family in Family::ALL {
        let lists = [("sources", prefixes.clone()), ("egress", held.iter().copied().map(IpNet::from).collect())];
        for (name, networks) in lists {
            let routes = networks.iter().filter(|it| Family::of(it.addr()) == family);
            let routes: Vec<_> = routes.map(|it| format!("route {} blackhole;", it.trunc())).collect();
            let _ = writeln!(text, "protocol static {name}_{0} {{ {0}; {1} }}", family.label(), routes.join(" "));
        }
    }
    // A lower value wins. So the router follows a takeover at once, and need not notice that the last holder is dead.
    let med = u64::from(u32::MAX - 1).saturating_sub(*term);
    for (BgpPeer { address, asn, .. }, Interfaces { external, .. }, password) in sessions {
        let (name, own, family) = (protocol_name(*address), external.ip(), Family::of(*address).label());
        let reach = if external.side.network.contains(address) { "direct" } else { "multihop" };
        let password = password.as_ref().map(|Quotable(it)| format!("password \"{it}\";")).unwrap_or_default();
        let _ = writeln!(
            text,
            "protocol bgp {name} {{
                local {own} as {local_asn}; neighbor {address} as {asn}; {reach}; strict bind yes; {password}
                hold time {hold_time}; keepalive time {keepalive_time}; graceful restart off;
                connect delay time 1; connect retry time {connect_retry_time}; error wait time 1, {connect_retry_time};
                {family} {{
                    import none;
                    export filter {{ if proto = \"egress_{family}\" then bgp_med = {med}; accept; }};
                    next hop address {own};
                }};
            }}"
        );
    }
    text
}

/// Reads BIRD's answer to `show protocols`. `before` keeps a cause while BIRD tries again and shows none.
pub fn session(peer: IpAddr, protocols: &str, before: &[BgpSession]) -> BgpSession {
    let lines = protocols.lines().map(|line| line.trim_start_matches("1002-").split_whitespace().collect::<Vec<_>>());
    // The name, the protocol, the table, its state and a time come before the session's state and its last error.
    let infos: BTreeMap<_, _> = lines.filter_map(|words| Some((*words.first()?, words.get(5..)?.to_vec()))).collect();
    let earlier = || before.iter().find(|it| it.peer == peer).and_then(|it| it.fault.clone());
    let fault = match infos.get(protocol_name(peer).as_str()).map_or(&[][..], Vec::as_slice) {
        ["Established", ..] => None,
        [_, error @ ..] if !error.is_empty() => Some(error.join(" ")),
        _ => earlier().or(Some("it does not answer, which a wrong password can cause too".into())),
    };
    BgpSession { peer, fault }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_taken_without_its_line_end_or_refused_with_the_reason() {
        assert_eq!(Quotable::new("s3\\cret; {x} #\r\n").unwrap().0, "s3\\cret; {x} #");
        for (text, reason) in [
            ("a\"; import all; #", "double quote"),
            ("a\nb", "control"),
            ("\n", "1 to 80"),
            (&"x".repeat(81), "1 to 80"),
        ] {
            assert!(Quotable::new(text).is_err_and(|refusal| refusal.contains(reason)), "{text:?}");
        }
    }

    #[test]
    fn a_session_that_is_down_keeps_its_last_error_between_attempts() {
        let protocols = "2002-Name Proto Table State Since Info
1002-peer_192_0_2_1 BGP --- up 10:00:00.000 Established
 peer_192_0_2_2 BGP --- start 10:00:00.000 Idle Received: Bad peer AS
 peer_192_0_2_3 BGP --- start 10:00:00.000 Connect
0000 ";
        let peer = |last| IpAddr::from([192, 0, 2, last]);
        let before = [BgpSession { peer: peer(3), fault: Some("Socket: Connection refused".into()) }];
        let faults = [1, 2, 3].map(|last| session(peer(last), protocols, &before).fault);
        assert_eq!(faults, [None, Some("Received: Bad peer AS".into()), before[0].fault.clone()]);
    }
}

//! The rules for BGP peers, and for the addresses that they learn.

use super::*;
use crate::egress::admit::bgp_of_conf;

#[test]
fn a_fault_in_the_peers_or_the_announced_addresses_is_refused_at_its_field() {
    let peer = |more: Value| {
        let mut peer = json!({"address": "198.51.100.1", "asn": 65000});
        json_patch::merge(&mut peer, &more);
        peer
    };
    let with_peer = |more| json!({"bgp": {"peers": [peer(more)]}});
    for (more, field, reason) in [
        (json!({"bgp": {"localASN": 0}}), "bgp.localASN", "must be from 1 to 4294967294, and is required"),
        (json!({"bgp": {"holdTimeSeconds": 2}}), "bgp.holdTimeSeconds", "must be from 3"),
        (json!({"bgp": {"peers": [peer(json!({})), peer(json!({}))]}}), "bgp.peers[1].address", "listed twice"),
        (with_peer(json!({"asn": 1_u64 << 32})), "bgp.peers[0].asn", "must be from 1"),
        (with_peer(json!({"address": "router"})), "bgp.peers[0].address", "is not an IP address"),
        (with_peer(json!({"address": "224.0.0.1"})), "bgp.peers[0].address", "not the address of a router"),
        (
            with_peer(json!({"passwordSecretRef": {"name": "a", "key": "../key"}})),
            "bgp.peers[0].passwordSecretRef.key",
            "is not a key of a Secret",
        ),
        (json!({"bgpConf": "a"}), "bgpConf", "together with spec.bgp"),
        (json!({"egressIPs": ["10.16.0.9"]}), "egressIPs[0]", "is in subnet ovn-default"),
        (json!({"bgp": null}), "egressIPs[0]", "or announce it with spec.bgp"),
    ] {
        let mut patch = json!({"egressIPs": ["100.127.0.10"], "bgp": {"localASN": 65001, "peers": [peer(json!({}))]}});
        json_patch::merge(&mut patch, &more);
        assert_said(create(&gateway(&patch), &lab()).errors(), &[(&format!("spec.{field}"), reason)]);
    }
}

#[test]
fn a_bgp_conf_is_read_as_go_writes_it_or_its_faulty_field_is_named() {
    let read = |more: Value| {
        let mut spec = json!({"localASN": 65002, "peerASN": 65001, "neighbours": ["198.51.100.1"]});
        json_patch::merge(&mut spec, &more);
        let bgp = bgp_of_conf(&serde_json::from_value(spec).unwrap())?;
        Ok::<_, String>([bgp.hold_time, bgp.keepalive_time, bgp.connect_retry_time])
    };
    assert_eq!(read(json!({"holdTime": "1m30s", "keepaliveTime": "20s", "connectTime": "10s"})), Ok([90, 20, 10]));
    assert_eq!(read(json!({"holdTime": "0s", "keepaliveTime": "1m0s"})), Ok([9, 3, 5]));
    for (more, start) in [
        (json!({"holdTime": "soon"}), "holdTime must be a duration"),
        (json!({"neighbours": []}), "neighbours must have"),
        (json!({"neighbours": ["a; import all"]}), "neighbours: "),
        (json!({"peerASN": 0}), "peerASN must be"),
        (json!({"routerId": "::1"}), "routerId"),
    ] {
        assert!(read(more).is_err_and(|fault| fault.starts_with(start)), "{start}");
    }
}

#[test]
fn untranslated_sources_of_a_family_with_no_peer_are_warned_of() {
    let bgp = json!({"localASN": 65001, "peers": [{"address": "198.51.100.1", "asn": 65000}]});
    let manifest = gateway(&json!({"bgp": bgp, "sources": [{"subnets": ["ovn-default"], "snat": false}]}));
    assert_said(create(&manifest, &lab()).iter(), &[("spec.bgp.peers", "none has IPv6")]);
}

//! The cache follows what others write, and says what changed.

use std::collections::BTreeSet;

use postern::ovn::{Changes, Ovn, OvnView, Port};
use serde_json::json;

use crate::{
    fixture::{apply, catch_up, gateway, hop, names, owner, session, setup, until, up_after, writer},
    server::Server,
};

async fn changes(server: &Server, ovn: &Ovn, edit: &str) -> Changes {
    ovn.take_changes();
    server.nbctl_with(
        &edit
            .split(' ')
            .map(|word| word.replace('+', " "))
            .collect::<Vec<_>>()
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>(),
    );
    catch_up(server, ovn).await;
    let mut changes = ovn.take_changes();
    changes.routers.retain(|router| !router.starts_with("marker"));
    changes
}

fn ports(ports: &[&str]) -> Changes {
    Changes { ports: names(ports), ..Changes::default() }
}

fn released(port: &str, switch: &str, address: std::net::IpAddr) -> Changes {
    Changes { released: [(switch.to_owned(), address)].into(), ..ports(&[port]) }
}

#[tokio::test]
async fn a_port_is_followed_through_its_life() {
    let (server, ovn) = setup().await;
    assert_eq!(ovn.take_changes(), Changes { everything: true, ..Changes::default() });
    let mut port = Port { switch: "s".to_owned(), ..Port::default() };
    let step = async |edit: &str, expected: &Port| {
        assert_eq!(changes(&server, &ovn, edit).await, ports(&["web"]), "{edit}");
        assert_eq!(ovn.read().port("web").as_ref(), Some(expected), "{edit}");
    };
    step("lsp-add s web", &port).await;
    port.addresses = vec![hop(5), "fd00::5".parse().unwrap()];
    step("lsp-set-addresses web 00:00:00:00:00:05+10.0.0.5+fd00::5 unknown", &port).await;
    port.addresses = vec![hop(6)];
    step("lsp-set-addresses web 00:00:00:00:00:05+10.0.0.6 unknown", &port).await;
    port.addresses = vec![hop(7)];
    step(
        r#"lsp-set-addresses web dynamic -- set Logical_Switch_Port web dynamic_addresses="a:0:0:0:0:7+10.0.0.7""#,
        &port,
    )
    .await;
    for pod in ["shop/web", "shop/other"] {
        port.pod = Some(pod.to_owned());
        step(&format!("set Logical_Switch_Port web external_ids:pod={pod} external_ids:ls=s"), &port).await;
    }
    port.pod = None;
    step("remove Logical_Switch_Port web external_ids pod", &port).await;
    port.switch = "t".to_owned();
    let uuid = server.nbctl("get Logical_Switch_Port web _uuid");
    let moving = format!("create Logical_Switch name=t ports={uuid} -- remove Logical_Switch s ports {uuid}");
    assert_eq!(changes(&server, &ovn, &moving).await, released("web", "s", hop(7)));
    assert_eq!(ovn.read().port("web").as_ref(), Some(&port));
    port.switch = "u".to_owned();
    step("set Logical_Switch t name=u", &port).await;

    assert_eq!(changes(&server, &ovn, "set Logical_Switch_Port web up=true external_ids:ls=u").await, ports(&[]));
    assert_eq!(changes(&server, &ovn, "set Logical_Switch_Port web name=api").await, ports(&["api", "web"]));
    assert_eq!((ovn.read().port("web"), ovn.read().port("api")), (None, Some(port)));
    assert_eq!(changes(&server, &ovn, "ls-del u").await, released("api", "u", hop(7)));
    let left: BTreeSet<_> = ovn.read().ports().map(|(name, _)| name.to_owned()).collect();
    assert_eq!(left, names(&["p0", "p1", "p2", "p3"]));
}

#[tokio::test]
async fn routers_are_reported_when_they_or_their_ports_come_and_go() {
    let (server, ovn) = setup().await;
    for (edit, changed, router, port) in [
        ("lr-add vpc", &["vpc"][..], true, false),
        ("lrp-add vpc bfd@vpc 00:00:00:00:00:02 10.9.0.1/32", &["vpc"], true, true),
        ("lr-policy-add vpc 100 ip4 allow", &[], true, true),
        ("set Logical_Router_Port bfd@vpc name=other", &["vpc"], true, false),
        ("set Logical_Router_Port other name=bfd@vpc", &["vpc"], true, true),
        ("lr-del vpc", &["vpc"], false, false),
    ] {
        assert_eq!(
            changes(&server, &ovn, edit).await,
            Changes { routers: names(changed), ..Changes::default() },
            "{edit}"
        );
        assert_eq!((ovn.read().has_router("vpc"), ovn.read().has_router_port("bfd@vpc")), (router, port), "{edit}");
    }
}

#[tokio::test]
async fn a_session_counts_as_up_exactly_while_ovn_forwards_on_it() {
    let (server, ovn) = setup().await;
    apply(&ovn, &[("a", &gateway("a", &[10])), ("b", &gateway("b", &[11]))]).await;
    let session = server.nbctl("--bare --columns=_uuid find BFD dst_ip=10.0.0.10");
    for status in ["init", "up", "down", "up", "[]"] {
        let changes = changes(&server, &ovn, &format!("set BFD {session} status={status}")).await;
        assert_eq!(changes, Changes { owners: [owner("a").key].into(), ..Changes::default() });
        assert_eq!(ovn.read().is_session_up("lrp", hop(10)), ["init", "up"].contains(&status), "{status}");
        assert!(!ovn.read().is_session_up("lrp", hop(11)) && !ovn.read().is_session_up("other", hop(10)));
    }
}

#[tokio::test]
async fn a_foreign_set_that_is_labelled_as_ours_is_read_afresh() {
    let (server, ovn) = setup().await;
    let first = session(&ovn);
    server.nbctl("create Address_Set name=a.set addresses=192.0.2.1");
    server.nbctl("set Address_Set a.set external_ids:vendor=postern external_ids:vpc-egress-gateway=shop/a");
    up_after(&ovn, first).await;
    ovn.lock().await.unwrap();
    apply(&ovn, &[("a", &gateway("a", &[]))]).await;
    assert!(!server.nbctl("get Address_Set a.set addresses").contains("192.0.2.1"));
}

#[tokio::test]
async fn at_twenty_thousand_ports_and_five_hundred_owners_one_change_is_one_row() {
    let (server, early) = setup().await;
    let port = |n: usize| {
        let address = format!("00:00:00:00:00:01 10.16.{}.{}", n / 256, n % 256);
        let ids = json!(["map", [["ls", "big"], ["pod", format!("shop/pod-{n}")], ["vendor", "kube-ovn"]]]);
        let row = json!({"name": format!("pod-{n}.shop"), "addresses": address, "external_ids": ids});
        json!({"op": "insert", "table": "Logical_Switch_Port", "uuid-name": format!("p{n}"), "row": row})
    };
    let all: Vec<_> = (0..20_000).map(|n| json!(["named-uuid", format!("p{n}")])).collect();
    let switch = json!({"op": "insert", "table": "Logical_Switch", "row": {"name": "big", "ports": ["set", all]}});
    server.transact(&(0..20_000).map(port).chain([switch]).collect());
    until(&early, "the ports arrive", || early.read().port("pod-19999.shop").is_some()).await;
    drop(early);

    let ovn = writer(&server.endpoint()).await;
    let owners: Vec<_> = (0..500).map(|n| format!("g{n}")).collect();
    let rows = |(n, name): (usize, &String)| {
        let mut rows = gateway(name, &[1, 2]);
        rows.bfd.iter_mut().for_each(|session| session.logical_port.clone_from(name));
        rows.port_groups.insert(format!("{name}.group"), (0..40).map(|m| format!("pod-{}.shop", n * 40 + m)).collect());
        rows
    };
    let rows: Vec<_> = owners.iter().enumerate().map(rows).collect();
    apply(&ovn, &owners.iter().map(String::as_str).zip(&rows).collect::<Vec<_>>()).await;
    assert_eq!((ovn.read().owners().len(), ovn.stats().transactions), (500, 1));

    let expected = Changes {
        members: [(owner("g1").key, [("g1.group".into(), names(&[]))].into())].into(),
        ..released("pod-40.shop", "big", [10, 16, 0, 40].into())
    };
    assert_eq!(changes(&server, &ovn, "lsp-del pod-40.shop").await, expected);
}

//! Limits, rivals, crashes and refused credentials.

use std::sync::mpsc;

use anyhow::{Result, ensure};
use lab::{
    Json, Kind, PATIENCE, eventually,
    openstack::{Message, PASSWORD},
};
use serde_json::{Value, json};

use super::world::{World, add_routes, set_pairs};
use crate::turn;

#[test]
fn a_refused_route_or_pair_is_explained_on_its_node_and_holds_up_no_other() -> Result<()> {
    let _turn = turn::sandbox();
    let world = World::start("limits")?;
    // Neutron refuses the router's own address as a next hop, and with it the whole batch.
    world.node("a-bad", &["10.244.1.0/24"], &["192.0.2.1"])?;
    let crowded = world.machine("b-crowded", &["10.244.2.0/24"], &["192.0.2.12"])?;
    set_pairs(&world.project, &crowded, (0..10).map(|number| format!("172.16.{number}.0/24")))?;
    world.machine("c-good", &["10.244.3.0/24"], &["192.0.2.13"])?;
    world.project.add_subnet("198.51.100.0/24")?;
    world.machine("d-detached", &["10.244.4.0/24"], &["198.51.100.14"])?;
    let postern = world.serve(&[])?;

    world.until_routed("c-good")?;
    world.until_refused("a-bad", "the nexthop is used by router")?;
    world.until_refused("b-crowded", "AllowedAddressPairExhausted")?;
    world.until_refused("d-detached", "attach the node's subnet to the router")?;
    world.until_next_pass()?;
    assert_eq!(world.project.routes()?, ["10.244.3.0/24 via 192.0.2.13"]);
    assert_eq!(world.tap.statuses("remove_extraroutes"), [200], "the route is undone once, and not at each retry");
    assert_eq!(postern.metric("postern_cloud_routes_nodes{state=\"unrouted\"}")?, 3);
    world.sandbox.until_says("status", 1, &["1 of 4 nodes", "node d-detached is not routed"])?;

    world.project.limit_routes(2)?;
    set_pairs(&world.project, &crowded, [""; 0])?;
    world.remove("a-bad")?;
    world.remove("d-detached")?;
    world.until_routed("b-crowded")?;
    let late = world.machine("e-late", &["10.244.5.0/24"], &["192.0.2.15"])?;
    world.until_refused("e-late", "OverQuota")?;
    assert_eq!(world.pairs(&late)?, [""; 0]);
    world.remove("c-good")?;
    world.until_routed("e-late")?;
    assert_eq!(world.project.routes()?, ["10.244.2.0/24 via 192.0.2.12", "10.244.5.0/24 via 192.0.2.15"]);
    Ok(())
}

/// 2089
#[test]
fn without_atomic_calls_a_second_writer_loses_nothing() -> Result<()> {
    const THEIRS: [&str; 2] = ["172.16.1.0/24 via 192.0.2.50", "172.16.2.0/24 via 192.0.2.50"];
    let _turn = turn::sandbox();
    let world = World::start("rivals")?;
    world.tap.hide(&["extraroute-atomic"]);
    let port = world.machine("a", &["10.244.1.0/24"], &["192.0.2.11"])?;
    // The rival writes just before our first write to the router, and just before our first to the port.
    let rival = |route: &'static str, pairs: &'static [&'static str]| {
        let (project, port, mut route, mut pairs) = (world.project.clone(), port.clone(), Some(route), Some(pairs));
        world.tap.hook(move |request| {
            if let Some(route) = route.take_if(|_| request.start.starts_with("PUT /v2.0/routers")) {
                add_routes(&project, &[route]).unwrap();
            }
            if let Some(pairs) = pairs.take_if(|_| request.start.starts_with("PUT /v2.0/ports")) {
                set_pairs(&project, &port, pairs).unwrap();
            }
            None
        });
    };
    rival(THEIRS[0], &["192.0.2.200"]);
    let _postern = world.serve(&[])?;
    world.until_routed("a")?;
    assert_eq!(world.project.routes()?, ["10.244.1.0/24 via 192.0.2.11", THEIRS[0]]);
    assert_eq!(world.pairs(&port)?, ["10.244.1.0/24", "192.0.2.200"]);
    assert_eq!(world.tap.statuses("PUT "), [412, 200, 412, 200]);

    rival(THEIRS[1], &["10.244.1.0/24", "192.0.2.200", "192.0.2.201"]);
    world.remove("a")?;
    world.until_routes(&THEIRS)?;
    assert_eq!(world.pairs(&port)?, ["192.0.2.200", "192.0.2.201"]);
    assert_eq!(world.tap.statuses("_extraroutes"), [0; 0]);
    Ok(())
}

#[test]
fn a_crash_between_route_and_pair_is_healed() -> Result<()> {
    let _turn = turn::sandbox();
    let world = World::start("crash")?;
    let port = world.machine("a", &["10.244.1.0/24"], &["192.0.2.11"])?;
    let ((arrival, arrived), (death, dead)) = (mpsc::channel(), mpsc::channel::<()>());
    world.tap.hook(move |request| {
        (request.start.starts_with("PUT /v2.0/ports") && arrival.send(()).is_ok()).then(|| {
            dead.recv().ok();
            Message::reply(503, Value::Null)
        })
    });
    let postern = world.serve(&[])?;
    arrived.recv_timeout(PATIENCE)?;
    drop(postern);
    drop((arrived, death));
    assert_eq!((world.project.routes()?.len(), world.pairs(&port)?.len()), (1, 0));
    assert!(world.condition("a")?.is_null());

    let _postern = world.serve(&[])?;
    world.until_routed("a")?;
    assert_eq!(world.pairs(&port)?, ["10.244.1.0/24"]);
    assert_eq!(world.tap.statuses("PUT /v2.0/routers"), [200]);
    Ok(())
}

#[test]
fn bad_settings_are_explained_a_rejected_token_is_renewed_and_no_secret_is_logged() -> Result<()> {
    let _turn = turn::sandbox();
    let world = World::start("secrets")?;
    let good = world.project.cloud_conf();
    world.set_secret("cloud.conf", &good.replace("router-id", "routerid"))?;
    world.machine("a", &["10.244.1.0/24"], &["192.0.2.11"])?;
    let postern = world.serve(&[])?;
    // As the kubelet would on a change to the Secret.
    let mounted = world.sandbox.server.folder().join("secrets/cloud/cloud.conf");
    let edit = |text: String| std::fs::write(&mounted, text);

    postern.until_logged("set router-id in the section [Route]")?;
    edit(good.replace(PASSWORD, "wrong-password"))?;
    postern.until_logged("Keystone answered 401")?;
    edit(good.replace(&world.project.router, "00000000-0000-0000-0000-000000000000"))?;
    postern.until_logged("Check the router id")?;
    assert_eq!(postern.metric("postern_cloud_routes_failing")?, 1);
    assert!(world.condition("a")?.is_null(), "a cloud that cannot be read says nothing of a node");
    edit(good)?;
    world.until_routed("a")?;

    // Neutron would accept a revoked token from its cache, so the tap spoils the present one instead.
    let token = |(request, _): &(Message, u16)| request.headers["x-auth-token"].clone();
    let old = world.tap.seen("").last().map(token).unwrap();
    world.tap.hook(move |request| {
        request.headers.values_mut().filter(|value| **value == old).for_each(|value| *value = "spoiled".into());
        None
    });
    let failures = || postern.metric("postern_reconciles_total{module=\"cloud_routes\",result=\"error\"}");
    let before = failures()?;
    world.machine("b", &["10.244.2.0/24"], &["192.0.2.12"])?;
    world.until_routed("b")?;
    assert_eq!(world.tap.statuses("").iter().filter(|status| **status == 401).count(), 1);
    assert_eq!(failures()?, before);

    let events = Value::from(world.sandbox.api.list(Kind::EVENT, "", "")?);
    let told = postern.log() + &events.items().iter().map(|event| event["message"].text()).collect::<String>();
    for secret in world.tap.seen("").iter().map(token).chain([PASSWORD.into(), "wrong-password".into()]) {
        assert!(!told.contains(&secret), "a secret was told");
    }
    Ok(())
}

#[test]
fn a_route_that_a_rival_keeps_removing_is_given_up_and_a_cnis_condition_is_left_alone() -> Result<()> {
    let _turn = turn::sandbox();
    let world = World::start("removed")?;
    world.machine("a", &["10.244.1.0/24"], &["192.0.2.11"])?;
    let cilium = json!({"type": "NetworkUnavailable", "status": "False", "reason": "CiliumIsUp"});
    world.sandbox.api.patch_status(Kind::NODE, "", "a", &json!({"conditions": [cilium]}))?;
    let postern = world.serve(&["resyncSeconds=1"])?;
    world.until_routes(&["10.244.1.0/24 via 192.0.2.11"])?;
    world.until_next_pass()?;
    assert_eq!(world.condition("a")?["reason"], "CiliumIsUp");

    eventually("Postern gives up", || {
        world.project.call(&format!("PUT routers/{}", world.project.router), json!({"router": {"routes": []}}))?;
        ensure!(postern.metric("postern_contested_objects")? == 1);
        Ok(())
    })?;
    world.until_warned("a", "RivalWriter", "add the route to 10.244.1.0/24 via 192.0.2.11 4 times")?;
    world.until_refused("a", "another controller undoes that")?;
    world.until_next_pass()?;
    assert_eq!(world.tap.statuses("add_extraroutes"), [200; 4]);
    assert!(postern.get("/status")?.contains(r#""contested":["cloud-routes"]"#));
    Ok(())
}

//! A gateway's beginning and end.

use std::time::Duration;

use postern::api::{
    gateway::v2::Gateway,
    views::{Deployment, Namespace, Pod},
};
use serde_json::json;
use sim::{Fate, workload};

use crate::world::{OUTSIDE, World, api_pods, assert_starts, batch, via};

const IN_BATCH: &str = "10.17.0.5";

#[test]
fn a_gateway_that_cannot_serve_yet_drops_even_with_a_typo_or_a_spec_that_was_never_valid() {
    let invalid = json!({"sources": [{"subnets": ["batch"]}, {"cidrs": ["10.0.0.0/33"]}]});
    for more in [json!({}), json!({"external": {"subnet": "extrenal"}}), invalid] {
        assert_eq!(World::with(&batch(&more), &[]).fate(IN_BATCH), Fate::Dropped, "{more}");
    }
}

#[test]
fn a_winner_takes_nothing_from_a_gateway_that_works_until_it_has_served() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.gateway("shop/new", &batch(&json!({"precedence": 1})), &[]);
    assert_eq!(world.fate(IN_BATCH), via(&[10]));
    assert_starts(&world.condition("Shadowed"), "False");
    world.replica("shop/new", 20);
    assert_eq!(world.fate(IN_BATCH), via(&[20]));
    assert_starts(&world.condition("Shadowed"), "True Shadowed: traffic of its sources leaves by shop/new");
    assert!(world.events.iter().any(|event| event.starts_with("shop/exit Shadowed")), "{:#?}", world.events);
    world.delete_pod("postern-system/gw20");
    assert_eq!(world.fate(IN_BATCH), Fate::Dropped);
}

#[test]
fn a_teams_gateway_is_not_ready_while_a_catch_all_takes_its_pods() {
    let own = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
    let mut world = World::with(&json!({"sources": [{"pods": {"namespaceSelector": own}}]}), &[10]);
    world.pod("shop/client", &json!({}), "10.16.0.5");
    world.rolled_out("shop/exit", 0);
    world.gateway("mall/all", &json!({"sources": [{"subnets": ["ovn-default"]}]}), &[20]);
    assert_starts(&world.condition("Ready"), "False Shadowed");
    world.api.gateway("mall/all", &json!({"precedence": -1}));
    assert_starts(&world.condition("Ready"), "True");
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
}

#[test]
fn no_replicas_is_ready_once_it_drops() {
    let mut world = World::with(&batch(&json!({"replicas": 0})), &[]);
    world.rolled_out("shop/exit", 0);
    assert_starts(&world.condition("Ready"), "True ReconcileSuccess: replicas is 0");
    world.api.gateway("shop/exit", &json!({"whenUnavailable": "Bypass"}));
    assert_starts(&world.condition("Ready"), "False ScaledToZero");
}

#[test]
fn one_that_has_never_had_a_replica_says_that_a_lower_gateway_carries_its_sources() {
    let mut world = World::with(&batch(&json!({"replicas": 0})), &[]);
    world.rolled_out("shop/exit", 0);
    world.gateway("mall/all", &batch(&json!({"precedence": -1})), &[20]);
    assert_eq!(world.fate(IN_BATCH), via(&[20]));
    assert_starts(&world.condition("Shadowed"), "True Shadowed: traffic of its sources leaves by mall/all");
    assert_starts(&world.condition("Ready"), "True");
    world.api.remove::<Gateway>("mall/all");
    assert_starts(&world.condition("Shadowed"), "False");
}

#[test]
fn a_source_with_a_route_of_its_own_keeps_its_gateway_from_being_ready() {
    let mut world = World::with(&json!({"sources": [{"subnets": ["ovn-default"]}]}), &[10]);
    world.pod("mall/client", &json!({}), "10.16.0.5");
    world.rolled_out("shop/exit", 0);
    let route = |hop: Option<&str>| json!({"metadata": {"annotations": {"ovn.kubernetes.io/north_gateway": hop}}});
    world.api.patch::<Pod>("mall/client", &route(Some("100.64.0.2")));
    let ready = world.condition("Ready");
    assert!(
        ready.starts_with("False SourceHasOwnRoute") && ready.contains("mall/client (ovn.kubernetes.io/north_gateway)"),
        "{ready}"
    );

    // kube-ovn's policy outlives the annotation.
    let policy =
        json!({"priority": 29250, "match": "ip4.src == 10.16.0.5", "action": "reroute", "nexthops": "100.64.0.2"});
    world.ovn.edit(json!([
        {"op": "insert", "table": "Logical_Router_Policy", "uuid-name": "north", "row": policy},
        {"op": "mutate", "table": "Logical_Router", "where": [], "mutations": [["policies", "insert", ["named-uuid", "north"]]]},
    ]));
    world.api.patch::<Pod>("mall/client", &route(None));
    assert!(world.condition("Ready").contains("mall/client (north_gateway, since removed)"));
    world.restart();
    assert_starts(&world.condition("Ready"), "False SourceHasOwnRoute");
    world.delete_pod("mall/client");
    assert_starts(&world.condition("Ready"), "True");
}

#[test]
fn a_deleted_gateway_keeps_terminating_pods_until_they_are_gone_and_lets_the_others_go() {
    for spec in [api_pods(), json!({"sources": [{"subnets": ["ovn-default"]}]})] {
        let mut world = World::with(&spec, &[10]);
        let pods = [("shop/a", "10.16.0.5"), ("shop/b", "10.16.0.6"), ("mall/c", "10.16.0.7"), ("shop/d", "10.16.0.8")];
        for (name, address) in pods {
            world.pod(name, &json!({"app": "api"}), address);
        }
        world.settle();
        world.api.terminate::<Gateway>("shop/exit");
        // The second comes later than the gateway would wait by itself.
        for name in ["shop/a", "shop/b"] {
            world.run_for(Duration::from_secs(4));
            assert_eq!(world.unaided("10.16.0.6", OUTSIDE), via(&[10]));
            world.api.terminate::<Pod>(name);
        }
        world.api.terminate::<Namespace>("mall");
        world.settle();
        world.restart();
        assert_eq!(pods.map(|(_, address)| world.fate(address)), [via(&[10]), via(&[10]), via(&[10]), Fate::Node]);
        world.delete_pod("postern-system/gw10");
        assert_eq!(world.fate("10.16.0.5"), Fate::Dropped);
        for (name, _) in &pods[..3] {
            assert!(world.api.get::<Gateway>("shop/exit").is_object());
            world.delete_pod(name);
        }
        assert!(world.api.get::<Gateway>("shop/exit").is_null() && world.ovn.rows.is_empty());
    }
}

#[test]
fn a_deleted_gateway_keeps_terminating_pods_when_the_controller_starts_without_ovn() {
    let mut world = World::with(&api_pods(), &[10]);
    world.pod("shop/client", &json!({"app": "api"}), "10.16.0.5");
    world.settle();
    world.api.terminate::<Pod>("shop/client");
    world.api.terminate::<Gateway>("shop/exit");
    world.faults.is_ovn_unreachable = true;
    world.restart();
    world.run_for(Duration::from_secs(10));
    world.faults.is_ovn_unreachable = false;
    world.run_for(Duration::from_secs(10));
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
    world.delete_pod("shop/client");
    assert!(world.api.get::<Gateway>("shop/exit").is_null());
}

#[test]
fn a_renamed_gateway_gets_the_address_while_the_old_one_still_has_terminating_pods() {
    let mut spec = api_pods();
    spec["external"] = json!({"ips": ["198.51.100.10"]});
    let mut world = World::with(&spec, &[10]);
    world.pod("shop/client", &json!({"app": "api"}), "10.16.0.5");
    world.gateway("shop/new", &spec, &[]);
    assert!(world.api.get::<Deployment>(&workload("shop/new")).is_null());
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));

    world.api.terminate::<Pod>("shop/client");
    world.api.terminate::<Gateway>("shop/exit");
    world.settle();
    let replicas = |name| world.api.get::<Deployment>(&workload(name))["spec"]["replicas"].clone();
    assert_eq!(["shop/exit", "shop/new"].map(replicas), [0, 1]);
    world.delete_pod("postern-system/gw10");
    assert_eq!(world.fate("10.16.0.5"), Fate::Dropped);
    world.replica("shop/new", 20);
    assert_eq!(world.fate("10.16.0.5"), via(&[20]));
    assert!(!world.events.iter().any(|event| event.starts_with("shop/new Shadowed")), "{:#?}", world.events);
}

#[test]
fn a_gateway_stored_without_a_namespace_selector_keeps_every_namespace_and_has_that_written_out() {
    let mut world = World::new();
    world.pod("mall/client", &json!({"app": "api"}), "10.16.0.5");
    world.gateway(
        "shop/exit",
        &json!({"sources": [{"pods": {"podSelector": {"matchLabels": {"app": "api"}}}}]}),
        &[10],
    );
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
    assert_eq!(world.api.get::<Gateway>("shop/exit")["spec"]["sources"], api_pods()["sources"]);
}

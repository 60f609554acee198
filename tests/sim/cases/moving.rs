//! A gateway's pods are in Postern's namespace: how they get there from format 1, and how they go.

use std::time::Duration;

use postern::api::{
    gateway::v2::Gateway,
    views::{Budget, Deployment},
};
use serde_json::{Value, json};
use sim::{Fate, NAMESPACE, key, workload};

use crate::world::{OUTSIDE, World, assert_starts, batch};

fn running() -> World {
    let mut world = World::new();
    world.run_workloads();
    world
}

/// The Deployment and the budget as format 1 has them, with these owners.
fn old_workload(world: &mut World, gateway: &str, addresses: &[String], owners: &Value) {
    let labels = json!({"postern.dev/gateway": key(gateway).name, "app.kubernetes.io/managed-by": "postern"});
    let metadata = json!({"labels": labels, "ownerReferences": owners});
    let annotations = json!({"external.kube-system.kubernetes.io/ip_pool": addresses.join(";")});
    let spec =
        json!({"replicas": addresses.len(), "template": {"metadata": {"labels": labels, "annotations": annotations}}});
    world.api.patch::<Deployment>(&format!("{gateway}-gateway"), &json!({"metadata": metadata, "spec": spec}));
    world.api.patch::<Budget>(&format!("{gateway}-gateway"), &json!({"metadata": metadata}));
}

/// Gateways of two replicas as format 1 has them, kept from moving by a dry run that fails.
fn stored_by_the_release(gateways: &[(&str, u8)]) -> World {
    let mut world = running();
    world.config.admit.checks_approvals = true;
    world.config.agent.priority_class = Some("high".into());
    world.faults.missing_priority_class = Some("high");
    for (gateway, first) in gateways {
        let addresses = [*first, first + 1].map(|host| format!("198.51.100.{host}"));
        let sources = json!([{"cidrs": [format!("10.17.0.{first}/32")]}]);
        world.api.gateway(gateway, &json!({"replicas": 2, "external": {"ips": addresses}, "sources": sources}));
        let status = json!({"observedGeneration": 1, "workload": {"name": format!("{}-gateway", key(gateway).name)}});
        world.api.patch::<Gateway>(gateway, &json!({"status": status}));
        let owners = json!([{"uid": world.api.get::<Gateway>(gateway)["metadata"]["uid"], "controller": true}]);
        old_workload(&mut world, gateway, &addresses, &owners);
    }
    world.restart();
    world.settle();
    world
}

fn namespaces_of_pods(world: &World) -> Vec<&str> {
    world.api.cluster.pods.keys().map(|pod| pod.namespace.as_str()).collect()
}

#[test]
fn pods_move_one_at_a_time_and_one_gateway_at_a_time_with_their_addresses_through_any_restart() {
    for restart_every in [None, Some(7), Some(23)] {
        let gateways = [("mall/exit", 20), ("shop/exit", 10)];
        let mut world = stored_by_the_release(&gateways);
        assert_starts(&world.condition("Ready"), "True");
        assert!(world.condition_of("mall/exit", "AgentCurrent").ends_with("no PriorityClass with name high"));
        assert_eq!(namespaces_of_pods(&world), ["mall", "mall", "shop", "shop"]);

        world.faults.missing_priority_class = None;
        for round in 0..600 {
            world.run_for(Duration::from_millis(100));
            if restart_every.is_some_and(|every| round % every == 0) && round < 400 {
                world.restart();
            }
            let is_moving = |(gateway, _): &&(&str, u8)| {
                !world.api.get::<Deployment>(&workload(gateway)).is_null()
                    && world.api.get::<Deployment>(&format!("{gateway}-gateway"))["spec"]["replicas"].as_u64() > Some(0)
            };
            assert!(gateways.iter().filter(is_moving).count() <= 1, "both move at once");
            for (gateway, first) in gateways {
                let fate = world.unaided(&format!("10.17.0.{first}"), OUTSIDE);
                assert!(
                    matches!(&fate, Fate::Via(hosts) if !hosts.is_empty()),
                    "{gateway} has {fate:?} in round {round}"
                );
            }
        }
        assert_eq!(namespaces_of_pods(&world), [NAMESPACE; 4]);
        assert_eq!((world.api.cluster.deployments.len(), world.api.cluster.budgets.len()), (2, 2));
        let status = &world.api.get::<Gateway>("shop/exit")["status"];
        let mut addresses: Vec<String> = serde_json::from_value(status["externalIPs"].clone()).unwrap();
        addresses.sort();
        assert_eq!(addresses, ["198.51.100.10", "198.51.100.11"]);
        assert_eq!((&status["ready"], &status["workload"]["namespace"]), (&json!(true), &json!(NAMESPACE)));
    }
}

#[test]
fn a_gateway_that_waits_for_its_turn_to_move_can_be_scaled() {
    let mut world = stored_by_the_release(&[("shop/exit", 10)]);
    world.api.gateway("shop/exit", &json!({"replicas": 1}));
    assert_starts(&world.condition("Ready"), "True");
    assert_eq!(namespaces_of_pods(&world), ["shop"]);
}

#[test]
fn a_deployment_that_a_backup_brought_back_or_a_tenant_made_is_never_a_gateways() {
    for is_forged in [false, true] {
        let mut world = running();
        let addresses = ["198.51.100.10".to_owned()];
        world.api.gateway("shop/exit", &batch(&json!({"external": {"ips": addresses}})));
        let owner = json!([{"uid": world.api.get::<Gateway>("shop/exit")["metadata"]["uid"], "controller": true}]);
        old_workload(&mut world, "shop/exit", &addresses, &if is_forged { owner } else { json!([]) });
        assert_starts(&world.condition("Ready"), "True");
        assert_eq!(namespaces_of_pods(&world), [NAMESPACE]);
        assert_eq!((world.api.cluster.deployments.len(), world.api.cluster.budgets.len()), (1, 1));
    }
}

#[test]
fn gateways_of_one_name_have_pods_of_their_own_and_one_deleted_by_force_leaves_none() {
    let mut world = running();
    for (gateway, source) in [("shop/exit", "10.17.0.1"), ("mall/exit", "10.17.0.2")] {
        world.api.gateway(gateway, &json!({"sources": [{"cidrs": [source]}]}));
    }
    let kept = world.fate("10.17.0.2");
    assert_ne!(world.fate("10.17.0.1"), kept);

    world.api.remove::<Gateway>("shop/exit");
    assert_eq!(world.fate("10.17.0.2"), kept);
    let cluster = &world.api.cluster;
    assert_eq!((cluster.pods.len(), cluster.deployments.len(), cluster.budgets.len()), (1, 1, 1));
}

#[test]
fn a_gateway_never_takes_over_the_pods_of_an_earlier_one_of_its_name() {
    let mut world = running();
    world.api.gateway("shop/exit", &batch(&json!({})));
    world.settle();
    let earlier: Vec<_> = world.api.cluster.pods.keys().cloned().collect();
    world.api.remove::<Gateway>("shop/exit");
    world.api.gateway("shop/exit", &batch(&json!({})));
    world.restart();
    assert_starts(&world.condition("Ready"), "True");
    assert!(earlier.len() == 1 && world.api.cluster.pods.get(&earlier[0]).is_none());
}

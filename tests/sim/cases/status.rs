//! What a gateway says of itself, and what it does when it cannot be followed.

use postern::api::{
    gateway::v2::Gateway,
    views::{Attachment, Deployment, Pod, Pool},
};
use serde_json::json;

use sim::{Fate, workload};

use crate::world::{World, api_pods, assert_starts, batch, via};

#[test]
fn a_ready_gateway_lists_its_replicas_and_a_restart_writes_nothing() {
    let mut world = World::with(&api_pods(), &[10, 11]);
    world.pod("shop/client", &json!({"app": "api"}), "10.16.0.5");
    world.rolled_out("shop/exit", 0);
    assert_eq!(world.condition("Ready"), "True ReconcileSuccess: 2 of 2 replicas carry traffic");
    let status = &world.api.get::<Gateway>("shop/exit")["status"];
    assert_eq!((&status["phase"], &status["selectedPods"]), (&json!("Completed"), &json!(1)));
    assert_eq!(status["externalIPs"], json!(["198.51.100.10", "198.51.100.11"]));
    assert_eq!(status["workload"]["nodes"], json!(["node2", "node3"]));
    world.restart();
    assert_eq!(world.settle(), [""; 0]);
}

#[test]
fn replicas_beyond_the_wanted_count_are_not_told_as_a_share_of_it() {
    let mut world = World::with(&api_pods(), &[10, 11]);
    world.rolled_out("shop/exit", 0);
    world.api.gateway("shop/exit", &json!({"replicas": 0}));
    assert_starts(
        &world.condition("Ready"),
        "False Processing: more replicas carry traffic (2) than the spec asks for (0)",
    );
}

#[test]
fn a_missing_reference_is_named_and_its_arrival_is_noticed() {
    let mut world = World::new();
    world.api.remove::<Attachment>("kube-system/external");
    world.gateway("shop/exit", &batch(&json!({"external": {"ipPool": "partners"}})), &[]);
    assert!(world.condition("Ready").contains("external IPPool partners does not exist"));
    world.api.patch::<Pool>("partners", &json!({"spec": {"subnet": "external"}}));
    assert!(world.condition("Ready").contains("NetworkAttachmentDefinition kube-system/external does not exist"));
    assert!(world.api.get::<Deployment>(&workload("shop/exit")).is_null());
    world.api.patch::<Attachment>("kube-system/external", &json!({}));
    assert_starts(&world.condition("Init"), "True");
}

#[test]
fn what_stops_pods_from_being_made_or_from_starting_is_quoted() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    let ended = json!({"terminated": {"exitCode": 1, "message": "starting\ncannot turn on forwarding\n"}});
    let status = json!({"conditions": [], "initContainerStatuses": [{"name": "init", "lastState": ended}]});
    world.api.patch::<Pod>("postern-system/gw10", &json!({"status": status}));
    assert!(world.condition("Ready").ends_with("container init exited with code 1: cannot turn on forwarding"));
    let failure = json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"});
    world.api.patch::<Deployment>(&workload("shop/exit"), &json!({"status": {"conditions": [failure]}}));
    assert!(world.condition("Ready").ends_with("cannot create the gateway's pods: exceeded quota"));
}

#[test]
fn an_invalid_spec_harms_nothing_and_next_hops_still_follow_pods() {
    for restart in [false, true] {
        let mut world = World::with(&api_pods(), &[10, 11]);
        world.pod("shop/client", &json!({"app": "api"}), "10.16.0.5");
        world.settle();
        world.api.gateway("shop/exit", &json!({"replicas": 0, "sources": [{"cidrs": ["10.0.0.0/33"]}]}));
        if restart {
            world.restart();
        }
        assert_eq!(world.settle(), ["shop/exit: update the status of VpcEgressGateway shop/exit"]);
        assert_starts(&world.condition("Validated"), "False InvalidSpec: spec.sources[0].cidrs[0]");
        world.api.remove::<Pod>("postern-system/gw10");
        assert_eq!(world.fate("10.16.0.5"), via(&[11]));
        world.api.remove::<Pod>("postern-system/gw11");
        assert_eq!(world.fate("10.16.0.5"), Fate::Dropped);
    }
}

#[test]
fn a_spec_that_changes_without_a_new_generation_is_followed() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    let mut edited = world.api.get::<Gateway>("shop/exit").clone();
    edited["spec"]["destinations"] = json!({"exclude": ["203.0.113.0/24"]});
    world.api.replace::<Gateway>("shop/exit", edited);
    assert_eq!(world.fate("10.17.0.5"), Fate::Node);
}

#[test]
fn a_gateway_that_cannot_be_decoded_keeps_its_rows() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.remove::<Gateway>("shop/exit");
    world.api.show::<Gateway>("shop/exit", Err("unknown variant".into()));
    world.restart();
    assert_eq!(world.settle(), [""; 0]);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
}

#[test]
fn the_finalizer_holds_until_the_rows_are_gone_and_spares_other_finalizers() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.faults.is_ovn_unreachable = true;
    let finalizers = json!(["example.com/other", "postern.dev/ovn-rows"]);
    let metadata = json!({"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": finalizers});
    world.api.patch::<Gateway>("shop/exit", &json!({"metadata": metadata}));
    assert_starts(&world.condition("Ready"), "False DeleteFailed: OVN's northbound database is unreachable");
    assert_eq!(world.api.get::<Gateway>("shop/exit")["metadata"]["finalizers"], finalizers);
    world.faults.is_ovn_unreachable = false;
    world.restart();
    assert_eq!(world.fate("10.17.0.5"), Fate::Node);
    assert_eq!(world.api.get::<Gateway>("shop/exit")["metadata"]["finalizers"], json!(["example.com/other"]));
}

#[test]
fn the_rows_of_a_gateway_that_went_unseen_are_collected() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.rolled_out("shop/exit", 0);
    world.api.remove::<Gateway>("shop/exit");
    world.restart();
    let writes = world.settle();
    assert_eq!(writes.iter().filter(|write| write.starts_with("write rows")).count(), 1, "{writes:#?}");
    assert!(world.api.get::<Deployment>(&sim::workload("shop/exit")).is_null());
    assert!(world.ovn.rows.is_empty());
}

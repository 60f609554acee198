//! Whose traffic is captured, and to where.

use postern::api::views::{Namespace, Pod, ServiceCidr, Subnet};
use serde_json::json;

use sim::Fate;

use crate::world::{OUTSIDE, World, api_pods, assert_starts, batch, via};

#[test]
fn subnets_and_cidrs_are_routed_to_the_outside_and_never_to_services() {
    let spec = json!({"sources": [{"subnets": ["batch"], "cidrs": ["10.16.8.1"]}]});
    let world = World::with(&spec, &[10]);
    assert_eq!(world.unaided("10.17.0.5", OUTSIDE), via(&[10]));
    assert_eq!(world.unaided("10.16.8.1", OUTSIDE), via(&[10]));
    assert_eq!(world.unaided("10.16.8.2", OUTSIDE), Fate::Node);
    assert_eq!(world.unaided("10.17.0.5", "10.96.0.10"), Fate::Node);
}

#[test]
fn without_a_known_service_range_nothing_is_captured_whatever_the_chart_lists() {
    let mut world = World::new();
    world.api.remove::<ServiceCidr>("kubernetes");
    world.config.cluster_cidrs = ["169.254.20.10/32".parse().unwrap()].into_iter().collect();
    world.restart();
    world.gateway("shop/exit", &batch(&json!({})), &[10]);
    assert_eq!(world.fate("10.17.0.5"), Fate::Node);
    assert_starts(&world.condition("Ready"), "False ServiceCIDRUnknown");
    world.api.patch::<ServiceCidr>("kubernetes", &json!({"spec": {"cidrs": ["10.96.0.0/12"]}}));
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
}

#[test]
fn pod_and_namespace_labels_take_effect_both_ways() {
    let pods =
        json!({"namespaceSelector": {"matchLabels": {"team": "a"}}, "podSelector": {"matchLabels": {"app": "api"}}});
    let mut world = World::with(&json!({"sources": [{"pods": pods}]}), &[10]);
    for (team, app, fate) in [("b", "api", Fate::Node), ("a", "api", via(&[10])), ("a", "web", Fate::Node)]
        .into_iter()
        .chain([("a", "api", via(&[10])), ("b", "api", Fate::Node)])
    {
        world.api.patch::<Namespace>("mall", &json!({"metadata": {"labels": {"team": team}}}));
        world.pod("mall/client", &json!({"app": app}), "10.16.0.5");
        assert_eq!(world.fate("10.16.0.5"), fate, "{team} {app}");
    }
}

#[test]
fn a_pod_is_routed_from_the_moment_of_its_port_to_the_end_of_that() {
    let mut world = World::with(&api_pods(), &[10]);
    world.api.patch::<Pod>("shop/client", &json!({"metadata": {"labels": {"app": "api"}}}));
    world.settle();
    world.port("client.shop", "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
    world.api.patch::<Pod>("shop/client", &json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
    world.api.remove::<Pod>("shop/client");
    assert_eq!(world.fate("10.16.0.5"), via(&[10]), "a pod that is deleted by force runs on for a moment");
    world.ovn.remove_port("client.shop");
    world.pod("shop/other", &json!({}), "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), Fate::Node);
}

#[test]
fn a_machines_port_is_routed_unless_it_belongs_to_another_namespace() {
    let mut world = World::with(&api_pods(), &[10]);
    let metadata = json!({"labels": {"app": "api"}, "annotations": {"ovn.kubernetes.io/virtualmachine": "vm"}});
    world.api.patch::<Pod>("shop/launcher", &json!({"metadata": metadata}));
    world.settle();
    world.port("vm.shop", "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
    world.ovn.add_port("vm.shop", "ovn-default", "10.16.0.5", Some("mall/vm"));
    assert_eq!(world.fate("10.16.0.5"), Fate::Node);
}

#[test]
fn pods_of_another_vpc_are_not_selected() {
    let mut world = World::with(&api_pods(), &[10]);
    world.api.subnet("blue", &json!({"cidrBlock": "10.20.0.0/24", "vpc": "blue"}));
    world.pod("shop/client", &json!({"app": "api"}), "10.20.0.5");
    world.ovn.add_switch("blue", "10.20.0.1/24");
    world.ovn.add_port("client.shop", "blue", "10.20.0.5", None);
    assert_eq!(world.fate("10.20.0.5"), Fate::Node);
}

#[test]
fn gateway_pods_are_known_by_their_owner_and_not_by_their_label() {
    let mut world = World::with(&json!({"sources": [{"pods": {}}]}), &[10]);
    world.pod("shop/impostor", &json!({"postern.dev/gateway": "exit"}), "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
    assert_eq!(world.fate("10.16.9.10"), Fate::Node);
}

#[test]
fn a_source_subnet_that_is_not_ready_is_named_while_the_others_work() {
    let mut world = World::with(&json!({"sources": [{"subnets": ["batch", "late"]}]}), &[10]);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    assert_starts(&world.condition("SourcesResolved"), "False SourceSubnetNotReady: source Subnet late does not exist");
    world.api.patch::<Subnet>("late", &json!({"spec": {"cidrBlock": "10.18.0.0/24"}}));
    assert_eq!(world.fate("10.18.0.5"), Fate::Node);
    assert!(world.condition("SourcesResolved").contains("late has not been validated"));
    world.api.subnet("late", &json!({}));
    assert_eq!(world.fate("10.18.0.5"), via(&[10]));
    assert_starts(&world.condition("SourcesResolved"), "True");
}

#[test]
fn a_subnet_that_loses_its_validation_stays_captured() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.patch::<Subnet>("batch", &json!({"status": {"conditions": []}}));
    world.restart();
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
}

#[test]
fn a_family_that_the_outside_lacks_follows_when_unavailable() {
    let world = World::with(&json!({"sources": [{"subnets": ["ovn-default"]}]}), &[10]);
    assert_eq!(world.unaided("10.16.0.5", OUTSIDE), via(&[10]));
    assert_eq!(world.unaided("fd00:10:16::5", "2001:db8:2::7"), Fate::Dropped);
}

#[test]
fn editing_sources_tells_the_agents_and_leaves_the_deployment_alone() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.gateway("shop/exit", &json!({"sources": [{"subnets": ["batch"], "snat": false}, {"pods": {}}]}));
    let written = world.settle();
    assert!(!written.iter().any(|write| write.contains("Deployment")), "{written:?}");
    assert_eq!(world.settings("postern-system/gw10")["untranslated"], json!(["10.17.0.0/24"]));
}

//! Which gateway wins where two match.

use postern::{
    api::{gateway::v2::Gateway, views::Pod},
    egress::explain::{ClusterPlan, InferredOvn, Question, Region, Sender},
    ovn::OvnView,
};
use serde_json::json;

use sim::Fate;

use crate::world::{OUTSIDE, World, api_pods, assert_starts, batch, via};

#[test]
fn the_older_wins_until_the_younger_has_more_precedence() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.gateway("mall/exit", &json!({"sources": [{"cidrs": ["10.17.0.4/30"]}]}), &[20]);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    assert!(world.condition_of("mall/exit", "Validated").ends_with("overlaps shop/exit, it loses"));
    world.api.gateway("mall/exit", &json!({"precedence": 1}));
    assert_eq!((world.fate("10.17.0.5"), world.fate("10.17.0.9")), (via(&[20]), via(&[10])));
}

#[test]
fn a_gateway_that_reaches_beyond_its_namespace_beats_an_older_one_that_does_not() {
    let own = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}});
    let mut world = World::with(&json!({"sources": [{"pods": own}]}), &[10]);
    world.gateway("mall/exit", &api_pods(), &[20]);
    world.pod("shop/client", &json!({"app": "web"}), "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
    world.pod("shop/client", &json!({"app": "api"}), "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), via(&[20]));
}

#[test]
fn one_source_uses_one_gateway_for_a_partner_and_another_for_the_rest() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    let destinations = json!({"include": ["203.0.113.0/24"], "exclude": ["203.0.113.128/25"]});
    world.gateway("mall/exit", &batch(&json!({"precedence": 1, "destinations": destinations})), &[20]);
    assert_eq!(world.unaided("10.17.0.5", OUTSIDE), via(&[20]));
    assert_eq!(world.unaided("10.17.0.5", "203.0.113.200"), via(&[10]));
}

#[test]
fn bypass_falls_to_the_next_gateway_and_drop_does_not() {
    for (mode, fate) in [("Bypass", via(&[20])), ("Drop", Fate::Dropped)] {
        let mut world = World::with(&batch(&json!({"whenUnavailable": mode})), &[10]);
        world.gateway("mall/exit", &batch(&json!({})), &[20]);
        world.api.remove::<Pod>("postern-system/gw10");
        assert_eq!(world.fate("10.17.0.5"), fate);
    }
}

#[test]
fn past_the_last_band_a_gateway_is_not_validated_and_fails_closed() {
    let mut world = World::new();
    (0..22).for_each(|index| world.gateway(&format!("mall/g{index}"), &batch(&json!({})), &[]));
    world.gateway("shop/exit", &batch(&json!({})), &[10]);
    assert_starts(&world.condition("Validated"), "False TooManyOverlaps");
    assert_eq!(world.fate("10.17.0.5"), Fate::Dropped);
    world.api.remove::<Gateway>("mall/g3");
    assert_starts(&world.condition("Validated"), "True");
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
}

#[test]
fn the_status_says_when_it_names_only_some_of_the_winners() {
    let mut world = World::new();
    (0..3).for_each(|index| world.gateway(&format!("mall/g{index}"), &batch(&json!({})), &[]));
    world.gateway("shop/exit", &batch(&json!({"precedence": -1})), &[10]);
    assert!(world.condition("Validated").ends_with("overlaps mall/g0, mall/g1, mall/g2, it loses"));
    world.gateway("mall/g3", &batch(&json!({})), &[]);
    assert!(world.condition("Validated").ends_with("overlaps mall/g0, mall/g1, mall/g2, and more, it loses"));
}

#[test]
fn a_paused_gateway_is_not_written_and_others_keep_out_of_its_band() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.patch::<Gateway>("shop/exit", &json!({"metadata": {"annotations": {"postern.dev/paused": "true"}}}));
    world.api.gateway("shop/exit", &json!({"replicas": 2, "sources": [{"cidrs": ["10.99.0.0/24"]}]}));
    world.api.gateway("mall/exit", &batch(&json!({"precedence": 1, "bfd": {"enabled": false}})));
    world.replica("mall/exit", 20);
    let written = world.settle();
    assert!(written.iter().all(|write| !write.contains("shop/exit")), "{written:?}");
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    world.api.patch::<Gateway>("shop/exit", &json!({"metadata": {"annotations": null}}));
    assert_eq!(world.fate("10.17.0.5"), via(&[20]));
}

#[test]
fn explain_names_the_paused_gateway_whose_rows_outrank_a_newer_one_of_higher_precedence() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.patch::<Gateway>("shop/exit", &json!({"metadata": {"annotations": {"postern.dev/paused": "true"}}}));
    world.api.gateway("shop/exit", &json!({"sources": [{"cidrs": ["10.99.0.0/24"]}]}));
    world.gateway("mall/exit", &batch(&json!({"precedence": 1})), &[20]);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));

    let (cluster, mut inferred) = (&world.api.cluster, InferredOvn::default());
    for pod in ["postern-system/gw10", "postern-system/gw20"] {
        inferred.add_pod(sim::key(pod), world.api.get::<Pod>(pod), Some("ovn-default"));
    }
    inferred.add_gateways(cluster);
    let (pod, address) = (&sim::key("shop/client"), "10.17.0.5".parse().unwrap());
    let sender = Sender { pod, address, port: "client.shop", subnet: "batch", node: "node2", vpc: "ovn-cluster" };
    for view in [&world.ovn.northbound as &dyn OvnView, &inferred] {
        let region = Region::new(vec!["203.0.113.7/32".parse().unwrap()].into(), agent::Ports::all());
        let to = Question { region, name: None, is_one_address: true };
        let trace = ClusterPlan::for_some_pods(world.config.clone(), cluster, view).trace(&sender, &to, cluster, view);
        let intended =
            ClusterPlan::for_some_pods(world.config.clone(), cluster, view).intentions(&sender, &to.region.addresses);
        assert!(intended[0].0.starts_with("shop/exit"), "{intended:?}");
        assert_eq!((&*trace.shares[0].gateway.namespace, &*trace.shares[0].carriers[0].pod), ("shop", "gw10"));
        assert_eq!(
            trace.losers,
            [(sim::key("mall/exit"), "shop/exit wins, because a paused gateway's rows keep their priorities".into())]
        );
    }
}

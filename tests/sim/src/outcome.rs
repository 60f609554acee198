//! What must hold soon after the last fault has ended.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use ipnet::IpNet;
use postern::{
    api::{
        Cluster, Key,
        gateway::{
            LABEL, NAMESPACE_LABEL, UID_LABEL,
            v2::{Destinations, Gateway, Spec, WhenUnavailable},
        },
        net::{PortRange, Protocol},
        views::Pod,
    },
    egress::explain::{ClusterPlan, InferredOvn, Question, Region, Sender, Share},
    ovn::{OvnView, last_byte},
};

use crate::{
    oracle::{self, CLIENTS, Client, Flow, flows, is_paused, is_valid, selects_one_by_one, waits_for_address},
    ovn::{Fate, ROUTER},
    world::World,
};

/// Longer than the longest pause between retries.
const QUIET: Duration = Duration::from_secs(40);
const SOON: Duration = Duration::from_secs(150);

pub fn check(world: &mut World) {
    let began = world.now;
    while world.now < world.last_write.max(began) + QUIET {
        assert!(world.last_write < began + SOON, "writes do not stop: {:?}", world.written.last());
        world.run_for(world.last_write.max(began) + QUIET - world.now);
    }
    world.written.clear();
    world.restart();
    world.run_for(Duration::from_secs(6));
    assert!(world.written.is_empty(), "a fresh controller writes: {:?}", world.written);

    let cluster = &world.api.cluster;
    for owner in world.ovn.rows.keys() {
        assert!(cluster.gateways.get(owner).is_some(), "the rows of {owner} outlive it");
    }
    let workloads = cluster
        .deployments
        .iter()
        .map(|(_, it)| &it.metadata)
        .chain(cluster.budgets.iter().map(|(_, it)| &it.metadata));
    for object in workloads {
        let label = |name| object.labels.get(name).unwrap();
        let gateway = cluster.gateways.get(&Key::new(label(NAMESPACE_LABEL), label(LABEL)));
        let is_kept = gateway.is_some_and(|it| is_paused(it) || it.metadata.uid.as_deref() == Some(label(UID_LABEL)));
        assert!(is_kept, "{} outlives its gateway", object.key());
    }
    for (key, gateway) in cluster.gateways.iter() {
        if is_paused(gateway) {
            assert!(!gateway.status.as_ref().is_some_and(|status| status.ready), "{key} is paused, and Ready");
        } else {
            check_status(key, gateway, world);
        }
    }
    let present = || flows().filter(|(client, _)| cluster.pods.get(&client.key()).is_some());
    for client in CLIENTS {
        check_held(client, cluster);
    }
    present().for_each(|flow| check_packet(flow, world));
    check_explain(present(), &world.ovn.northbound, world);
    // Without OVN, nothing tells what has become of rows that are left alone.
    if cluster.gateways.iter().all(|(_, gateway)| followed(gateway).is_some()) {
        let mut inferred = InferredOvn::default();
        for key in cluster.pods.keys() {
            inferred.add_pod(key.clone(), world.api.get::<Pod>(&key.to_string()), Some("ovn-default"));
        }
        inferred.add_gateways(cluster);
        check_explain(present(), &inferred, world);
    }
}

/// The spec that a gateway's rows follow, if they follow any.
fn followed(gateway: &Gateway) -> Option<Spec> {
    followed_before(gateway).filter(|_| !is_paused(gateway))
}

/// The last bytes of the addresses of a gateway's replicas that work.
fn working(key: &Key, world: &World) -> BTreeSet<u8> {
    let pods = world.workloads.as_ref().unwrap().pods.values();
    pods.filter(|pod| pod.gateway == *key && pod.works()).map(|pod| pod.host).collect()
}

fn check_status(key: &Key, gateway: &Gateway, world: &World) {
    assert!(gateway.metadata.deletion_timestamp.is_none(), "{key} is never deleted");
    let (status, is_valid) = (gateway.status.as_ref().expect("a status"), is_valid(gateway, &world.api.cluster));
    let says_valid = status.conditions.iter().any(|it| it.kind == "Validated" && it.status == "True");
    assert_eq!(
        (Some(status.observed_generation), says_valid),
        (gateway.metadata.generation, is_valid),
        "{key}: {status:?}"
    );
    let Some(mut spec) = followed(gateway) else { return assert!(!is_valid, "{key} is valid, and has stored no spec") };
    spec.internal.subnet.clear();
    assert!(!is_valid || spec == gateway.spec, "{key} is valid, and follows another spec");

    let serving = status.members.iter().filter(|member| member.serving);
    let serving: BTreeSet<u8> = serving.map(|member| last_byte(member.internal_ips[0].parse().unwrap())).collect();
    assert_eq!(serving, working(key, world), "the replicas of {key} that serve, and those that work");
    let is_complete =
        i32::try_from(serving.len()).ok() == spec.replicas && (!serving.is_empty() || drops(&spec, gateway));
    assert_eq!(
        status.ready,
        is_valid && is_complete && !waits_for_address(gateway, &world.api.cluster),
        "{key}: {status:?}"
    );
}

fn drops(spec: &Spec, gateway: &Gateway) -> bool {
    match spec.when_unavailable {
        WhenUnavailable::Drop => has_served(gateway),
        other => other == WhenUnavailable::DropFromCreation,
    }
}

fn has_served(gateway: &Gateway) -> bool {
    gateway.status.as_ref().is_some_and(|status| status.served)
}

/// Only a gateway that can route no new pod keeps one held.
fn check_held(client: Client, cluster: &Cluster) {
    let holds = |gateway: &Gateway| {
        let stored = followed_before(gateway);
        let selects = |spec: &Spec| {
            let anywhere = Destinations { include: vec!["0.0.0.0/0".into()], ..Destinations::default() };
            selects_one_by_one(
                &Spec { destinations: anywhere, ..spec.clone() },
                (client, (client.address(), 1).into()),
                cluster,
            )
        };
        is_paused(gateway) && stored.iter().chain([&gateway.spec]).any(selects)
    };
    let is_held = cluster.pods.get(&client.key()).is_some_and(|pod| pod.held().is_some());
    let is_unknown = |gateway: &Gateway| is_paused(gateway) && followed_before(gateway).is_none();
    assert!(!is_held || cluster.gateways.iter().any(|(_, it)| holds(it) || is_unknown(it)), "{client:?} stays held");
}

fn followed_before(gateway: &Gateway) -> Option<Spec> {
    serde_json::from_str(&gateway.status.as_ref()?.last_applied.spec).ok()
}

fn check_packet(flow @ (client, destination): Flow, world: &World) {
    let (cluster, matching) = (&world.api.cluster, client.matching(destination, &world.ovn));
    let is_followed = |key: &Key| followed(cluster.gateways.get(key).unwrap()).is_some();
    let matching: Vec<_> = matching.into_iter().filter(|it| is_followed(it.owner)).collect();
    let (fate, by) = world.ovn.fate(&matching);
    let takers = cluster.gateways.iter().filter_map(|(key, gateway)| {
        let spec = followed(gateway).filter(|spec| oracle::selects(spec, flow, cluster))?;
        // Until it has served, its drop is below every band, where no order counts.
        let rank = has_served(gateway).then(|| (Reverse(spec.precedence), gateway.metadata.creation_timestamp.clone()));
        (drops(&spec, gateway) || !working(key, world).is_empty()).then_some(((rank.is_none(), rank), key))
    });
    let (takers, by): (Vec<_>, _) = (takers.collect(), by.map(|it| it.owner));
    let best = takers.iter().map(|(rank, _)| rank).min();
    let wanted =
        takers.iter().filter(|(rank, _)| Some(rank) == best).map(|(_, key)| *key).max_by_key(|key| Some(*key) == by);
    assert_eq!(by, wanted, "the gateway that takes {flow:?}, and the one that should");
    let working = wanted.map(|key| working(key, world)).unwrap_or_default();
    match fate {
        Fate::Via(hosts) => {
            assert!(hosts.iter().all(|it| working.contains(it)), "{flow:?} goes to {hosts:?}, and {working:?} work");
        }
        _ => assert!(working.is_empty(), "{flow:?} goes to none of {working:?}, which work"),
    }
}

fn check_explain(flows: impl Iterator<Item = Flow>, view: &dyn OvnView, world: &World) {
    let cluster = &world.api.cluster;
    let plan = ClusterPlan::for_some_pods(world.config.clone(), cluster, view);
    for flow @ (client, destination) in flows {
        let (pod, port) = (&client.key(), &client.port());
        let sender =
            Sender { pod, address: client.address(), port, subnet: client.subnet(), node: "node2", vpc: ROUTER };
        let ports = vec![PortRange::one(Protocol::Tcp, destination.port())];
        let region = Region::new(vec![IpNet::from(destination.ip())].into(), ports.into());
        let trace = plan.trace(&sender, &Question { region, ..Question::default() }, cluster, view);
        let (fate, by) = world.ovn.fate(&client.matching(destination, &world.ovn));
        assert_eq!(
            trace.shares.first().map(|it| &it.gateway),
            by.map(|it| it.owner),
            "explain and the packet, for {flow:?}"
        );
        let pods = &world.workloads.as_ref().unwrap().pods;
        // One that was paused before it had a status has told its pods nothing, and they forward nothing.
        let has_status = |share: &&Share| cluster.gateways.get(&share.gateway).is_some_and(|it| it.status.is_some());
        if let Some((Fate::Via(hosts), share)) = Some(fate).zip(trace.shares.first().filter(has_status)) {
            if let Some(spec) = followed(cluster.gateways.get(&share.gateway).unwrap()) {
                assert_eq!(share.is_denied, !oracle::lists(&spec, destination), "whether explain denies {flow:?}");
            }
            if share.is_denied {
                continue;
            }
            let reached = pods
                .iter()
                .filter(|(_, it)| it.gateway == share.gateway && it.exit.is_some() && hosts.contains(&it.host));
            let [told, reached]: [BTreeSet<&String>; 2] =
                [share.carriers.iter().map(|it| &it.pod).collect(), reached.map(|(key, _)| &key.name).collect()];
            assert_eq!(told, reached, "the replicas that explain names, and those that {flow:?} reaches");
        }
    }
}

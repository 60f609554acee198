//! Seeded faults, one after another, under traffic and with pods that come and go. See `make soak`.

mod faults;
mod memory;
mod rows;

use std::{
    collections::{BTreeSet, VecDeque},
    env,
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{Flows, Gateway, Json, Kind, Lab, NODES, OUTSIDE_V4, OUTSIDE_V6, Pod, RELEASE_NAMESPACE, Scope};
use serde_json::json;

use self::{faults::Targets, memory::Memory};
use crate::{
    egress::until_carried,
    failover::{net::Net, scene::running_script, traffic::Witness},
    turn,
};

/// Each with the addresses that its sources may be seen with. No fault strikes the last one's pod, whose memory is followed.
const GATEWAYS: [(&str, &str); 3] = [
    (
        "shared",
        "replicas: 2, external: {subnet: external}, egressIPs: [198.51.100.70, '2001:db8:1::70'], flowLogs: {enabled: true}",
    ),
    (
        "own",
        "replicas: 2, external: {subnet: external, ips: ['198.51.100.71,2001:db8:1::71', '198.51.100.72,2001:db8:1::72']}",
    ),
    (
        "steady",
        "external: {subnet: external}, egressIPs: [198.51.100.73, '2001:db8:1::73'], flowLogs: {enabled: true}, \
                workload: {nodeSelector: [{matchLabels: {kubernetes.io/hostname: NODE}}]}",
    ),
];
const PASSING_PODS: usize = 6;
/// Through the first gateway, from start to end.
const OPEN_FLOWS: usize = 60;
/// The controllers' memory grows until they hold so many flow records. This is reached in minutes, and the default in hours.
const RETAINED: &str = "flowLogs.retained=5000";

fn setting(name: &str, default: u64) -> Result<u64> {
    env::var(name).map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} must be a number")))
}

/// One gateway, with a client that never stops sending and the server that only its sources talk to.
struct Lane {
    gateway: Gateway,
    client: Pod,
    witness: Witness,
    exits: BTreeSet<IpAddr>,
}

impl Lane {
    fn open(scope: &Scope, (name, spec): (&str, &str), node: &str) -> Result<Self> {
        let sources = format!("[{{pods: {{podSelector: {{matchLabels: {{exit: {name}}}}}}}}}]");
        let gateway =
            scope.gateway(name, &format!("{{bfd: {{}}, sources: {sources}, {}}}", spec.replace("NODE", node)))?;
        gateway.ready()?;
        let client = scope.pod(name).label("exit", name).subnet(&scope.name).node(node).start()?;
        let exits = [gateway.external_like(OUTSIDE_V4)?, gateway.external_like(OUTSIDE_V6)?].concat();
        Ok(Self { gateway, client, witness: Witness::start(), exits: exits.into_iter().collect() })
    }

    /// A pod that connects as its first act, and again and again.
    fn add_pod(&self, scope: &Scope, name: &str) -> Result<()> {
        let connect = |server| format!("nc -w 1 {server} {} </dev/null", self.witness.port);
        let script = format!("while :; do {}; {}; sleep 0.2; done", connect(OUTSIDE_V4), connect(OUTSIDE_V6));
        let pod = scope.pod(name).label("exit", &self.gateway.name).subnet(&scope.name);
        let pod = pod.with(|pod| pod["spec"]["containers"] = running_script(&script));
        lab::eventually("the pod is admitted", || pod.create())
    }

    fn recovers(&self) -> Result<()> {
        self.gateway.ready()?;
        [OUTSIDE_V4, OUTSIDE_V6]
            .into_iter()
            .try_for_each(|server| until_carried(&self.client, &self.gateway, server).map(drop))?;
        let seen: BTreeSet<_> = self.witness.calls().into_iter().chain(self.witness.exits()).collect();
        ensure!(seen.is_subset(&self.exits), "the sources of {} were seen as {seen:?}", self.gateway.name);
        Ok(())
    }
}

/// Every address of the sources' Subnet.
fn sources() -> Vec<IpAddr> {
    (2..=254)
        .flat_map(|host| [IpAddr::from([10, 248, 0, host]), IpAddr::from([0xfd00, 0x248, 0, 0, 0, 0, 0, host.into()])])
        .collect()
}

/// The nodes with a replica of the controller, and the one without.
fn nodes(lab: &Lab) -> Result<(Vec<&'static str>, &'static str)> {
    let pods = lab.api().list(Kind::POD, RELEASE_NAMESPACE, lab::CONTROLLERS)?;
    let (with, without): (Vec<_>, Vec<_>) = NODES
        .iter()
        .map(|node| node.name)
        .partition(|node| pods.iter().any(|pod| pod["spec"]["nodeName"].text() == *node));
    Ok((with, without.first().context("every node has a controller")?))
}

#[test]
#[ignore = "takes an hour: run make soak"]
fn nothing_leaks_memory_stays_flat_and_the_rows_are_exact() -> Result<()> {
    let _turn = turn::quiet();
    let (seed, span) = (setting("SEED", 1)?, Duration::from_mins(setting("MINUTES", 60)?));
    let (lab, mut random) = (turn::lab()?, fastrand::Rng::with_seed(seed));
    lab.install(&[RETAINED])?;
    let (scope, (staying, spare)) = (lab.scope("soak")?, nodes(&lab)?);
    let spec = json!({"cidrBlock": "10.248.0.0/24,fd00:248::/120", "natOutgoing": true});
    scope.apply(
        &json!({"apiVersion": Kind::SUBNET.0, "kind": "Subnet", "metadata": {"name": "$NS"}, "spec": spec}).to_string(),
    )?;
    let lanes =
        GATEWAYS.map(|gateway| Lane::open(&scope, gateway, staying[0])).into_iter().collect::<Result<Vec<_>>>()?;
    let gateways: Vec<Gateway> = lanes.iter().map(|lane| lane.gateway.clone()).collect();
    let flows = lanes.iter().flat_map(|lane| {
        lane.client.addresses.iter().map(|it| lane.witness.flow(&Net::of(&lane.client.target()), *it))
    });
    let beacons: Vec<_> = flows.map(|flow| flow.beacon()).collect();
    let ends = [OUTSIDE_V4, OUTSIDE_V6].map(|server| Ok((lanes[0].client.address_like(server)?, server)));
    let ends = ends.into_iter().collect::<Result<Vec<_>>>()?;
    let mut open = Flows::open((&lanes[0].client.net()?, &lab.net("outside")?), &ends, OPEN_FLOWS)?;
    open.prolong()?;
    let (mut memory, mut passing) = (Memory::of(&lab, &gateways[2])?, VecDeque::new());
    let targets = Targets { lab: &lab, gateways: &gateways[..2], spare };
    let (began, mut rounds) = (Instant::now(), 0);
    while began.elapsed() < span {
        // A node that is halted loses its count, so each round has its own.
        let (leaks, name) = (lab.leaks(&sources())?, format!("passing-{rounds}"));
        lanes[random.usize(..lanes.len())].add_pod(&scope, &name)?;
        passing.push_back(name);
        if passing.len() > PASSING_PODS {
            lab.api().delete(Kind::POD, &scope.name, &passing.pop_front().unwrap_or_default())?;
        }
        let fault = targets.strike(&mut random)?;
        let context = || format!("after {fault}, in round {rounds} of seed {seed}");
        lanes.iter().try_for_each(Lane::recovers).with_context(context)?;
        passing
            .iter()
            .try_for_each(|name| {
                lab::eventually("a passing pod connects", || scope.running(name)?.seen_as(OUTSIDE_V4)).map(drop)
            })
            .with_context(context)?;
        let broken = open.check()?.broken;
        ensure!(broken.is_empty(), "{broken:?} broke {}", context());
        ensure!(leaks.packets()? == 0, "packets left by a node {}", context());
        lab::eventually("the rows are exact", || rows::match_the_cluster(&lab, &gateways)).with_context(context)?;
        println!("{:>5} s  {fault}; MiB {:.1?}", began.elapsed().as_secs(), memory.sample()?);
        rounds += 1;
    }
    let connections: usize = lanes.iter().map(|lane| lane.witness.calls().len()).sum();
    ensure!(connections > rounds, "the passing pods made only {connections} connections");
    println!("{rounds} faults, {connections} connections, and no packet from another address");
    rows::match_a_new_controllers(&lab, &gateways)?;
    drop((beacons, open, lanes));
    Scope::clear(&lab, &scope.name)?;
    rows::are_gone(&lab)?;
    memory.is_flat()
}

//! Keeps a stream open to each agent that records flows.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use agent::{
    flows::{Batch, Header, MOST_BYTES, Receipt, VERSION, decode, encode, now},
    settings::FLOWS_PORT,
};
use anyhow::{Context, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::MissedTickBehavior,
};

use super::collector::{Agent, Collector};
use crate::{
    api::{Cluster, Key, gateway::NAMESPACE_LABEL, views::GatewayPod},
    egress::{module::agent_port, names},
};

/// A pod's first connection follows the making of its port by more than this.
const TICK: Duration = Duration::from_millis(100);
/// Pods are looked for once in so many ticks.
const TICKS_IN_A_SEARCH: u32 = 5;
const RETRY: Duration = Duration::from_secs(1);
/// An agent sends something every five seconds.
const TIMEOUT: Duration = Duration::from_secs(15);

pub async fn follow_pods(collector: &Collector) {
    let (mut readers, mut followed, mut replicas) = (FuturesUnordered::new(), BTreeSet::new(), 0..);
    let (mut ticks, mut count) = (tokio::time::interval(TICK), 0_u32);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(uid) = readers.next() => drop(followed.remove(&uid)),
            _ = ticks.tick() => {}
        }
        count = count.wrapping_add(1);
        if count.is_multiple_of(TICKS_IN_A_SEARCH) {
            let found = new_agents(collector, &collector.runtime.store.cluster.read(), &followed);
            // Records that are taken before the ports are known would name no pod.
            let are_ports_known = !found.is_empty() && collector.follow_ports();
            let mut store = collector.store.lock();
            store.prune(|name| collector.runtime.store.cluster.read().namespaces.named(name).is_some(), now());
            for (agent, replica) in found.into_iter().filter(|_| are_ports_known).zip(replicas.by_ref()) {
                followed.insert(agent.uid.clone());
                store.add_replica(&agent.gateway, replica, now());
                readers.push(follow(collector, Agent { replica, ..agent }));
            }
        }
        // A cluster without flow logs spends no memory on its pods' addresses.
        if !readers.is_empty() {
            collector.follow_ports();
        }
        collector.write_out();
    }
}

fn records(pod: &GatewayPod) -> bool {
    pod.report.as_ref().is_some_and(|report| report.flow_logs)
}

fn new_agents(collector: &Collector, cluster: &Cluster, followed: &BTreeSet<String>) -> Vec<Agent> {
    let is_synced = cluster.pods.synced && cluster.subnets.synced;
    let pods = cluster.pods.in_namespace(&collector.namespace).take_while(|_| is_synced).filter_map(|(key, pod)| {
        let own = pod.gateway.as_deref().filter(|it| records(it) && it.running && !followed.contains(&it.uid))?;
        let mut gateways = cluster.gateways.in_namespace(pod.labels.get(NAMESPACE_LABEL)?);
        let is_owner = |key: &Key| names::pod_labels(key).iter().all(|(name, it)| pod.labels.get(name) == Some(it));
        let (gateway, object) = gateways.find(|(key, _)| is_owner(key))?;
        let vpc = object.spec.vpc.clone().filter(|it| !it.is_empty()).unwrap_or_else(|| collector.default_vpc.clone());
        Some(Agent { pod: key.clone(), uid: own.uid.clone(), gateway: Arc::new(gateway.clone()), vpc, replica: 0 })
    });
    pods.collect()
}

/// Returns the pod's UID once it is gone.
async fn follow(collector: &Collector, agent: Agent) -> String {
    let mut receipt = Receipt::default();
    // Whether it runs, if it is still there.
    let runs = || {
        let cluster = collector.runtime.store.cluster.read();
        let pod = cluster.pods.get(&agent.pod)?.gateway.as_deref().filter(|pod| pod.uid == agent.uid)?;
        Some(pod.running && !pod.terminating)
    };
    while runs().is_some() {
        let Err(error) = read(collector, &agent, &mut receipt).await;
        tokio::time::sleep(RETRY).await;
        collector.note(&agent, (runs() == Some(true)).then(|| format!("{error:#}")).as_deref());
    }
    collector.store.lock().remove_replica(&agent.gateway, agent.replica, now());
    agent.uid
}

async fn read(collector: &Collector, agent: &Agent, receipt: &mut Receipt) -> anyhow::Result<Infallible> {
    let (mut stream, _forward) = agent_port::connect(&collector.runtime.client, &agent.pod, FLOWS_PORT).await?;
    let version = in_time(stream.read_u8()).await?;
    ensure!(
        version == VERSION,
        "its agent sends version {version} and not {VERSION}; set agent.image to this release's"
    );
    collector.note(agent, None);
    loop {
        let bytes = encode(&Receipt { is_written: collector.write_out(), ..*receipt });
        in_time(stream.write_all(&[&u32::try_from(bytes.len())?.to_be_bytes(), &bytes[..]].concat())).await?;

        let message = message(&mut stream).await?;
        let (header, rest) = decode::<Header>(&message)?;
        let batch = header.number.map(|_| decode::<Batch>(rest)).transpose()?.map(|(batch, _)| batch);
        collector.take(agent, header, batch.as_ref());
        if let Some((number, batch)) = header.number.zip(batch) {
            if number > if header.run == receipt.run { receipt.next } else { 0 } {
                collector.store.lock().note_gap(&agent.gateway, batch.at);
            }
            *receipt = Receipt { run: header.run, next: number.saturating_add(1), is_written: false };
        }
    }
}

async fn message(stream: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Vec<u8>> {
    let length = in_time(stream.read_u32()).await? as usize;
    ensure!(length <= MOST_BYTES, "a message has {length} bytes, and none has more than {MOST_BYTES}");
    let mut bytes = vec![0; length];
    in_time(stream.read_exact(&mut bytes)).await?;
    Ok(bytes)
}

async fn in_time<T>(work: impl Future<Output = std::io::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(TIMEOUT, work).await.context("its agent does not answer")?.context("the stream has ended")
}

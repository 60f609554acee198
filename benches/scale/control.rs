//! The egress module's step in this process, between the simulation's API server and a real three-member OVN database.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use lab::Json;
use nix::time::ClockId;
use postern::{
    api::{
        gateway::v2::Gateway,
        views::{AgentConfig, Deployment, Namespace, Pod, ReplicaSet},
    },
    egress::{Config, EgressReconciler, EgressReply, EgressRequest},
    ovn::{self, Link, Ovn},
    runtime::step::{Finished, Mode, Observed, OvnReply, OvnRequest, OvnSeen, Reconciler, Time, Write},
};
use serde_json::{Value, json};
use sim::ApiServer;
use tokio::runtime::Runtime;

use crate::{
    northbound::{self, add_ports, prepare},
    objects::{self, NODES, Place, REPLICAS},
    server::{DATABASE, Server, leader},
};

/// On the virtual clock. It is longer than every delay between a change and its last write.
const QUIET: Duration = Duration::from_secs(40);

/// What it took to follow a change.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// Processor time in the step. The clock would also count the turns of the database's members.
    pub planning: Duration,
    /// Waiting for the database.
    pub committing: Duration,
    pub longest_commit: Duration,
    pub transactions: usize,
}

pub struct Control {
    pub api: ApiServer,
    pub members: Vec<Server>,
    pub link: northbound::Link,
    ovn: Ovn,
    reconciler: EgressReconciler,
    runtime: Runtime,
    now: Time,
}

impl Control {
    /// Gateway `n` has the fields `spec(n)`, and has its first replica on `node-0`. Pod `n` is of the application `n % apps`.
    pub fn new(gateways: usize, spec: impl Fn(usize) -> Value, pods: usize, apps: usize) -> Result<Self> {
        let (members, runtime) = (Server::cluster(3), Runtime::new()?);
        prepare(&members[0]);
        let endpoints = members.iter().map(Server::endpoint).collect::<Vec<_>>().join(",").parse()?;
        let config =
            Config { agent: AgentConfig { image: "postern:1".into(), ..AgentConfig::default() }, ..Config::default() };
        let mut control = Self {
            api: ApiServer::new("10.16.0.0/16"),
            link: northbound::Link::open(members[leader(&members)].address)?,
            ovn: runtime.block_on(async { Ovn::connect(ovn::Config { endpoints, tls: None }) }),
            reconciler: EgressReconciler::new(config, Mode::Manage, 0),
            members,
            runtime,
            now: Time::default(),
        };
        control.api.subnet("external", &json!({"cidrBlock": "198.18.0.0/16"}));
        (0..NODES).for_each(|node| control.api.node(&format!("node-{node}"), true));
        for number in 0..gateways {
            let namespace = objects::namespace(number);
            let mut gateway = objects::gateway(number, &namespace);
            json_patch::merge(&mut gateway["spec"], &spec(number));
            control.api.patch::<Namespace>(&namespace, &json!({}));
            control.api.patch::<Gateway>(&format!("{namespace}/{}", gateway.name()), &gateway);
        }
        control.settle()?;
        let mut places: Vec<_> = (0..pods).map(|number| Place::of_pod(number, apps)).collect();
        for (number, place) in places.iter().enumerate() {
            control.api.patch::<Pod>(&place.key(), &json!({"metadata": objects::pod(number, apps)["metadata"]}));
        }
        for number in 0..gateways {
            control.start_replicas(number);
            places.extend((0..REPLICAS).map(|replica| Place::of_replica(number, replica)));
        }
        // The replicas first, and then the pods as they would come, some at a time.
        for places in places.rchunks(500) {
            add_ports(&mut control.link, places)?;
            control.until(|ovn| ovn::OvnView::port(&*ovn.read(), &places[0].port()).is_some())?;
            control.settle()?;
        }
        for (key, gateway) in control.api.cluster.gateways.iter() {
            ensure!(gateway.status.as_ref().is_some_and(|it| it.ready), "{key} says {:?}", gateway.status);
        }
        Ok(control)
    }

    /// Does the work of the Deployment controller, the CNI and the kubelet.
    fn start_replicas(&mut self, gateway: usize) {
        let (api, namespace) = (&mut self.api, sim::NAMESPACE);
        let name = format!("{namespace}/{}", objects::workload(gateway));
        let (set, status) =
            (objects::replica_set(api.get::<Deployment>(&name)), objects::rolled_out(api.get::<Deployment>(&name)));
        api.patch::<Deployment>(&name, &json!({"status": status}));
        let name = format!("{namespace}/{}", set.name());
        api.patch::<ReplicaSet>(&name, &set);
        for replica in 0..REPLICAS {
            let mut pod = objects::replica(api.get::<ReplicaSet>(&name), gateway, replica);
            pod["spec"] = json!({"nodeName": format!("node-{}", replica * (1 + gateway % (NODES - 1)))});
            pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"] =
                pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"]
                    .text()
                    .replace("default/", "kube-system/")
                    .into();
            pod["status"] = objects::running();
            api.patch::<Pod>(&Place::of_replica(gateway, replica).key(), &pod);
        }
    }

    fn until(&self, holds: impl Fn(&Ovn) -> bool) -> Result<()> {
        let wait = async {
            while !holds(&self.ovn) {
                self.ovn.changed().await;
            }
        };
        self.runtime
            .block_on(async { tokio::time::timeout(lab::PATIENCE, wait).await })
            .context("OVN's cache does not follow")
    }

    /// Runs the step until it has nothing more to do.
    pub fn settle(&mut self) -> Result<Cost> {
        self.until(|ovn| matches!(ovn.link(), Link::Up { .. }))?;
        let (mut cost, mut results, end) = (Cost::default(), Vec::new(), self.now + QUIET);
        loop {
            let (changes, date, began) = (self.api.take_changes(), Timestamp::UNIX_EPOCH + self.now.0, thread_time()?);
            let (writes, wake) = {
                let (ovn_changes, link, locked) = (self.ovn.take_changes(), self.ovn.link(), self.ovn.is_locked());
                let backend = OvnSeen { cache: &*self.ovn.read(), changes: ovn_changes, link, locked };
                self.reconciler
                    .step(Observed { cluster: &self.api.cluster, changes: &changes, backend, results, date }, self.now)
            };
            cost.planning += thread_time()?.saturating_sub(began);
            results = writes.into_iter().filter_map(|write| self.perform(write, &mut cost)).collect();
            if results.is_empty() {
                let Some(wake) = wake.filter(|wake| *wake < end) else { break };
                self.now = self.now.max(wake);
            }
        }
        self.now = end;
        Ok(cost)
    }

    fn perform(&mut self, write: Write<EgressRequest>, cost: &mut Cost) -> Option<Finished<EgressReply>> {
        let reply = match write {
            Write::Api(key, write) => {
                let result = self.api.write(&write);
                return Some(Finished::Api(key, write, result));
            }
            Write::Backend(EgressRequest::Ovn(OvnRequest::Lock)) => {
                EgressReply::Ovn(OvnReply::Locked(self.runtime.block_on(self.ovn.lock()).map_err(Into::into)))
            }
            Write::Backend(EgressRequest::Ovn(OvnRequest::Commit(transaction))) => {
                let began = Instant::now();
                let result = self.runtime.block_on(self.ovn.commit(transaction));
                cost.committing += began.elapsed();
                cost.longest_commit = cost.longest_commit.max(began.elapsed());
                cost.transactions += 1;
                EgressReply::Ovn(OvnReply::Committed(result))
            }
            Write::Backend(EgressRequest::ListWarnings(key, _)) => EgressReply::Warnings(key, None),
            Write::Backend(
                EgressRequest::ProbeWebhooks(_) | EgressRequest::TryPod(..) | EgressRequest::AwaitReport(..),
            )
            | Write::Event(_)
            | Write::Preview(..) => return None,
        };
        Some(Finished::Backend(reply))
    }

    /// Raft's term, which every election raises.
    pub fn term(&self) -> Result<u64> {
        let status = self.members[leader(&self.members)].control("cluster/status", &[DATABASE]);
        Ok(status.lines().find_map(|line| line.strip_prefix("Term: ")).context("the status has no term")?.parse()?)
    }
}

fn thread_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

//! A planner whose every write succeeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use postern::{
    api::{
        Key, View,
        gateway::{SETTINGS, v2::Gateway},
        views::{Budget, Deployment, Pod, SERVING},
    },
    egress::plan::{Chore, Commit, Config, Fabric, Observed, Planner, Port},
    ovn::{Changes, RouterPort, Rows},
    runtime::Inbox,
};
use serde_json::{Value, json};

use crate::{
    kube::{Kube, config, key},
    packet::{Fate, Packet},
};

pub const OUTSIDE: &str = "203.0.113.7";

#[derive(Default)]
pub struct Ovn {
    pub ports: BTreeMap<String, Port>,
    pub up: BTreeSet<IpAddr>,
    pub rows: BTreeMap<Key, Rows>,
    /// `None` once the port is gone.
    pub bfd_port: Option<RouterPort>,
}

impl Fabric for Ovn {
    fn port(&self, name: &str) -> Option<Port> {
        self.ports.get(name).cloned()
    }

    fn session_up(&self, _: &str, peer: IpAddr) -> bool {
        self.up.contains(&peer)
    }

    fn rows(&self, gateway: &Key) -> Option<Rows> {
        self.rows.get(gateway).cloned()
    }

    fn owners(&self) -> Vec<Key> {
        self.rows.keys().cloned().collect()
    }

    fn router_port(&self, _: &str) -> Option<RouterPort> {
        self.bfd_port.clone()
    }
}

pub struct World {
    pub kube: Kube,
    pub ovn: Ovn,
    pub config: Config,
    pub observed: Observed,
    planner: Planner,
    inbox: Arc<Inbox>,
    changes: Changes,
}

impl World {
    pub fn new() -> Self {
        let kube = Kube::new();
        Self {
            inbox: kube.store.subscribe(),
            kube,
            ovn: Ovn { bfd_port: Some(RouterPort::default()), ..Ovn::default() },
            config: config(),
            observed: Observed { commit: Commit::Done, ..Observed::default() },
            planner: Planner::new(config()),
            changes: Changes { everything: true, ..Changes::default() },
        }
    }

    /// A world with the gateway `shop/exit`, and a replica for each of `hosts`.
    pub fn with(spec: &Value, hosts: &[u8]) -> Self {
        let mut world = Self::new();
        world.gateway("shop/exit", spec, hosts);
        world
    }

    pub fn gateway(&mut self, name: &str, spec: &Value, hosts: &[u8]) {
        self.kube.gateway(name, &json!({"replicas": hosts.len().max(1)}));
        self.kube.gateway(name, spec);
        for host in hosts {
            self.replica(name, *host);
        }
        self.settle();
    }

    pub fn replica(&mut self, gateway: &str, host: u8) {
        self.kube.replica(gateway, host);
        self.port(&format!("gw{host}.{}", key(gateway).namespace), &format!("10.16.9.{host}"));
    }

    pub fn pod(&mut self, name: &str, labels: &Value, address: &str) {
        self.kube.patch::<Pod>(name, &json!({"metadata": {"labels": labels}}));
        self.port(&format!("{}.{}", key(name).name, key(name).namespace), address);
    }

    pub fn port(&mut self, name: &str, address: &str) {
        let port = Port { addresses: vec![address.parse().unwrap()], switch: "ovn-default".into(), pod: None };
        self.ovn.ports.insert(name.into(), port);
        self.changes.ports.insert(name.into());
    }

    /// Deletes a pod and its port, at this time in milliseconds.
    pub fn delete_pod(&mut self, name: &str, at: u64) {
        self.kube.remove::<Pod>(name);
        let name = format!("{}.{}", key(name).name, key(name).namespace);
        let port = self.ovn.ports.remove(&name).unwrap();
        self.changes.released.extend(port.addresses.iter().map(|address| (port.switch.clone(), *address)));
        self.changes.ports.insert(name);
        self.planner.set_time(at);
        self.settle();
    }

    pub fn set_bfd_port(&mut self, port: Option<RouterPort>) {
        self.ovn.bfd_port = port;
        self.changes.routers.insert("ovn-cluster".into());
    }

    pub fn session(&mut self, host: u8, up: bool) {
        let peer = IpAddr::from([10, 16, 9, host]);
        if up {
            self.ovn.up.insert(peer);
        } else {
            self.ovn.up.remove(&peer);
        }
        self.changes.owners.extend(self.ovn.rows.keys().map(Into::into));
    }

    /// Forgets everything, as a new process or a new leader does.
    pub fn restart(&mut self) {
        self.planner = Planner::new(self.config.clone());
        self.changes.everything = true;
    }

    /// Plans and writes until nothing is left to do, and returns what was written.
    pub fn settle(&mut self) -> Vec<String> {
        let mut written = Vec::new();
        for _ in 0..20 {
            let cluster = self.kube.store.cluster.clone();
            let cluster = cluster.read();
            let dirty =
                self.planner.absorb(&self.inbox.take(), &std::mem::take(&mut self.changes), &cluster, &self.ovn);
            if dirty.is_empty() {
                return written;
            }
            let mut chores = Vec::new();
            for key in dirty {
                let plan = self.planner.plan(&key, &cluster, &self.ovn);
                let todo = self.planner.chores(&plan, &cluster, &self.observed, "2030-01-01T00:00:00Z");
                chores.extend(todo.into_iter().map(|chore| (key.clone(), chore)));
                let Some(rows) = plan.rows.filter(|_| self.observed.commit == Commit::Done) else { continue };
                if self.ovn.rows.remove(&key).unwrap_or_default() != rows {
                    written.push(format!("{key}: write rows"));
                    self.changes.owners.insert((&key).into());
                }
                self.ovn.rows.extend((rows != Rows::default()).then_some((key, rows)));
            }
            drop(cluster);
            for (key, chore) in chores {
                written.push(format!("{key}: {chore}"));
                self.perform(&key, chore);
            }
        }
        panic!("the planner does not come to rest: {written:#?}");
    }

    fn perform(&mut self, key: &Key, chore: Chore) {
        let (gateway, beside) = (key.to_string(), |name: &str| format!("{}/{name}", key.namespace));
        match chore {
            Chore::Finalizers(all) => self.kube.patch::<Gateway>(&gateway, &json!({"metadata": {"finalizers": all}})),
            Chore::Status { status, .. } => self.kube.patch::<Gateway>(&gateway, &json!({"status": status})),
            Chore::Apply { kind, object, .. } => {
                let name = beside(object["metadata"]["name"].as_str().unwrap());
                if kind == Budget::KIND {
                    return self.kube.patch::<Budget>(&name, &object);
                }
                self.kube.patch::<Deployment>(&name, &object);
            }
            Chore::Settings { pod, settings, .. } => {
                self.kube.patch::<Pod>(&beside(&pod), &json!({"metadata": {"annotations": {SETTINGS: settings}}}));
            }
            Chore::Retry { .. } => unreachable!("only the controller's timers ask for this"),
            Chore::Gate { pod, serving, .. } => {
                let mut conditions = self.kube.get::<Pod>(&beside(&pod))["status"]["conditions"].clone();
                let list = conditions.as_array_mut().unwrap();
                list.retain(|condition| condition["type"] != SERVING);
                list.push(json!({"type": SERVING, "status": if serving { "True" } else { "False" }}));
                self.kube.patch::<Pod>(&beside(&pod), &json!({"status": {"conditions": conditions}}));
            }
        }
    }

    /// Has the Deployment controller report the end of a rollout, with `unavailable` of two pods not ready.
    pub fn rolled_out(&mut self, gateway: &str, unavailable: i32) {
        self.settle();
        let name = format!("{gateway}-gateway");
        let status = json!({
            "observedGeneration": self.kube.get::<Deployment>(&name)["metadata"]["generation"],
            "availableReplicas": 2 - unavailable,
            "unavailableReplicas": unavailable,
        });
        self.kube.patch::<Deployment>(&name, &json!({"status": status}));
        self.settle();
    }

    /// What OVN does with a packet from `node2`, with no further help from the planner.
    pub fn unaided(&self, source: &str, destination: &str) -> Fate {
        let source: IpAddr = source.parse().unwrap();
        let port = self.ovn.ports.iter().find(|(_, port)| port.addresses.contains(&source));
        let port = port.map(|(name, _)| name.clone()).unwrap_or_default();
        let cluster = self.kube.store.cluster.read();
        let home = cluster.subnets.iter().find(|(_, it)| it.blocks.iter().any(|block| block.network.contains(&source)));
        let subnet = home.map(|(key, _)| key.name.clone()).unwrap_or_default();
        let packet =
            Packet { source, destination: destination.parse().unwrap(), port, node: "node.node2".into(), subnet };
        packet.fate(&self.ovn.rows.values().cloned().collect::<Vec<_>>(), |hop| self.ovn.up.contains(&hop))
    }

    /// What becomes of a packet to the outside, once the planner has caught up.
    pub fn fate(&mut self, source: &str) -> Fate {
        self.settle();
        self.unaided(source, OUTSIDE)
    }

    /// A condition of `shop/exit`, as `status reason: message`.
    pub fn condition(&mut self, kind: &str) -> String {
        self.condition_of("shop/exit", kind)
    }

    pub fn condition_of(&mut self, gateway: &str, kind: &str) -> String {
        self.settle();
        let conditions = self.kube.get::<Gateway>(gateway)["status"]["conditions"].as_array().unwrap();
        let condition = conditions.iter().find(|condition| condition["type"] == kind).unwrap();
        let [status, reason, message] = ["status", "reason", "message"].map(|field| condition[field].as_str().unwrap());
        format!("{status} {reason}: {message}")
    }

    pub fn settings(&mut self, pod: &str) -> Value {
        self.settle();
        serde_json::from_str(self.kube.get::<Pod>(pod)["metadata"]["annotations"][SETTINGS].as_str().unwrap()).unwrap()
    }
}

/// A spec whose one source is the subnet `batch`, with `more` merged in.
pub fn batch(more: &Value) -> Value {
    let mut spec = json!({"sources": [{"subnets": ["batch"]}]});
    json_patch::merge(&mut spec, more);
    spec
}

/// A spec that selects pods with the label `app=api` in every namespace.
pub fn api_pods() -> Value {
    json!({"sources": [{"pods": {"podSelector": {"matchLabels": {"app": "api"}}}}]})
}

pub fn via(hosts: &[u8]) -> Fate {
    Fate::Via(hosts.to_vec())
}

#[track_caller]
pub fn assert_starts(text: &str, start: &str) {
    assert!(text.starts_with(start), "{text:?} does not start with {start:?}");
}

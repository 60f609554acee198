//! A model cluster with no faults, in which the test plays Kubernetes and kube-ovn.

use std::{
    net::IpAddr,
    ops::{Deref, DerefMut},
    time::Duration,
};

use postern::{
    api::{
        gateway::{SETTINGS, UID_LABEL, v2::Gateway},
        views::{Deployment, Pod, ReplicaSet},
    },
    ovn::Rows,
};
use serde_json::{Value, json};
use sim::{Fate, NAMESPACE, are_lowest_drops, key, workload};

pub const OUTSIDE: &str = "203.0.113.7";

pub struct World(sim::World);

impl Deref for World {
    type Target = sim::World;

    fn deref(&self) -> &sim::World {
        &self.0
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut sim::World {
        &mut self.0
    }
}

impl World {
    pub fn new() -> Self {
        Self(sim::World::new(0, "10.16.0.0/16,fd00:10:16::/112"))
    }

    /// A world with the gateway `shop/exit`, and a replica for each of `hosts`.
    pub fn with(spec: &Value, hosts: &[u8]) -> Self {
        let mut world = Self::new();
        world.gateway("shop/exit", spec, hosts);
        world
    }

    pub fn gateway(&mut self, name: &str, spec: &Value, hosts: &[u8]) {
        self.api.gateway(name, &json!({"replicas": hosts.len().max(1), "bfd": {"enabled": false}}));
        self.api.gateway(name, spec);
        for host in hosts {
            self.replica(name, *host);
        }
        self.settle();
    }

    /// A ready pod `gw<host>` of the gateway, at 10.16.9.`host` and 198.51.100.`host`, with its chain of owners.
    pub fn replica(&mut self, gateway: &str, host: u8) {
        let owned_by = |owner: &Value| json!([{"uid": owner["metadata"]["uid"], "controller": true}]);
        let (api, workload) = (&mut self.0.api, workload(gateway));
        let labels = json!({UID_LABEL: api.get::<Gateway>(gateway)["metadata"]["uid"]});
        api.patch::<Deployment>(&workload, &json!({"metadata": {"labels": labels}}));
        let owners = owned_by(api.get::<Deployment>(&workload));
        api.patch::<ReplicaSet>(&workload, &json!({"metadata": {"ownerReferences": owners}}));
        let networks = json!([{"name": "kube-system/external", "ips": [format!("198.51.100.{host}")]}]);
        let pod = json!({
            "metadata": {
                "labels": {"postern.dev/gateway": key(gateway).name},
                "ownerReferences": owned_by(api.get::<ReplicaSet>(&workload)),
                "annotations": {
                    "ovn.kubernetes.io/ip_address": format!("10.16.9.{host}"),
                    "k8s.v1.cni.cncf.io/network-status": networks.to_string(),
                },
            },
            "spec": {"nodeName": format!("node{}", host % 3 + 1)},
            "status": {"conditions": [{"type": "ContainersReady", "status": "True"}]},
        });
        api.patch::<Pod>(&format!("{NAMESPACE}/gw{host}"), &pod);
        self.port(&format!("gw{host}.{NAMESPACE}"), &format!("10.16.9.{host}"));
    }

    pub fn pod(&mut self, name: &str, labels: &Value, address: &str) {
        self.api.patch::<Pod>(name, &json!({"metadata": {"labels": labels}}));
        self.port(&format!("{}.{}", key(name).name, key(name).namespace), address);
    }

    pub fn port(&mut self, name: &str, address: &str) {
        self.ovn.add_port(name, "ovn-default", address, None);
    }

    /// Deletes a pod and its port, and returns the time in milliseconds.
    pub fn delete_pod(&mut self, name: &str) -> u128 {
        self.api.remove::<Pod>(name);
        self.ovn.remove_port(&format!("{}.{}", key(name).name, key(name).namespace));
        let at = self.now.0.as_millis();
        self.settle();
        at
    }

    pub fn session(&mut self, host: u8, up: bool) {
        let peer = IpAddr::from([10, 16, 9, host]);
        if up {
            self.ovn.answering.insert(peer);
        } else {
            self.ovn.answering.remove(&peer);
        }
        self.run_northd();
    }

    /// Runs for longer than any grace period without BFD, and returns what was written.
    pub fn settle(&mut self) -> Vec<String> {
        self.run_for(Duration::from_secs(12));
        std::mem::take(&mut self.written)
    }

    pub fn rows(&self) -> &Rows {
        &self.ovn.rows[&key("shop/exit")]
    }

    /// Has the Deployment controller report the end of a rollout, with `unavailable` of two pods not ready.
    pub fn rolled_out(&mut self, gateway: &str, unavailable: i32) {
        self.settle();
        let name = workload(gateway);
        let status = json!({
            "observedGeneration": self.api.get::<Deployment>(&name)["metadata"]["generation"],
            "availableReplicas": 2 - unavailable,
            "unavailableReplicas": unavailable,
        });
        self.api.patch::<Deployment>(&name, &json!({"status": status}));
        self.settle();
    }

    /// What OVN does with a packet from `node2`, with no further help from the controller. The port is 443 by default.
    pub fn unaided(&self, source: &str, destination: &str) -> Fate {
        let source: IpAddr = source.parse().unwrap();
        let destination = destination.parse().unwrap_or_else(|_| (destination.parse::<IpAddr>().unwrap(), 443).into());
        let port = self.ovn.northbound.ports().find(|(_, port)| port.addresses.contains(&source));
        let home =
            self.api.cluster.subnets.iter().find(|(_, it)| it.blocks.iter().any(|it| it.network.contains(&source)));
        let (port, subnet) = (port.map_or("", |(name, _)| name), home.map_or("", |(key, _)| &key.name));
        let matching = self.ovn.matching(port, subnet, source, destination);
        assert!(
            matching.windows(2).all(|it| it[0].policy.priority != it[1].policy.priority || are_lowest_drops(it)),
            "{matching:#?}"
        );
        self.ovn.fate(&matching).0
    }

    /// What becomes of a packet to the outside, once the controller has caught up.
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
        let conditions = self.api.get::<Gateway>(gateway)["status"]["conditions"].as_array().unwrap();
        let condition = conditions.iter().find(|condition| condition["type"] == kind).unwrap();
        let [status, reason, message] = ["status", "reason", "message"].map(|field| condition[field].as_str().unwrap());
        format!("{status} {reason}: {message}")
    }

    pub fn settings(&mut self, pod: &str) -> Value {
        self.settle();
        serde_json::from_str(self.api.get::<Pod>(pod)["metadata"]["annotations"][SETTINGS].as_str().unwrap()).unwrap()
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
    json!({"sources": [{"pods": {"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "api"}}}}]})
}

pub fn via(hosts: &[u8]) -> Fate {
    Fate::Via(hosts.to_vec())
}

#[track_caller]
pub fn assert_starts(text: &str, start: &str) {
    assert!(text.starts_with(start), "{text:?} does not start with {start:?}");
}

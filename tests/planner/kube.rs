//! Manifests, fed to a store as watches would feed them. Keys are written `namespace/name`.

use std::collections::BTreeMap;

use postern::{
    api::{
        Key, Kind, View,
        gateway::v2::Gateway,
        views::{Attachment, Deployment, Namespace, Node, Pod, ReplicaSet, ServiceCidr, Subnet, Vpc},
    },
    egress::plan,
    runtime::Store,
};
use serde_json::{Value, json};

pub fn key(text: &str) -> Key {
    text.split_once('/').map_or_else(|| Key::global(text), |(namespace, name)| Key::new(namespace, name))
}

pub fn config() -> plan::Config {
    let agent = plan::Agent { image: "postern:1".into(), ..plan::Agent::default() };
    plan::Config { agent, ..plan::Config::default() }
}

#[derive(Default)]
pub struct Kube {
    pub store: Store,
    pub objects: BTreeMap<(Kind, Key), Value>,
    created: u32,
}

impl Kube {
    /// The default VPC with a dual-stack `ovn-default` and an IPv4 `batch`, an external subnet, and three nodes.
    pub fn new() -> Self {
        let mut kube = Self::default();
        let bfd = json!({"name": "bfd", "ip": "10.16.0.1"});
        let status = json!({"router": "ovn-cluster", "defaultLogicalSwitch": "ovn-default", "bfdPort": bfd});
        kube.patch::<Vpc>("ovn-cluster", &json!({"status": status}));
        kube.subnet("ovn-default", &json!({"cidrBlock": "10.16.0.0/16,fd00:10:16::/112"}));
        kube.subnet("batch", &json!({"cidrBlock": "10.17.0.0/24"}));
        kube.subnet("external", &json!({"cidrBlock": "198.51.100.0/24", "provider": "external.kube-system"}));
        kube.patch::<Attachment>("kube-system/external", &json!({}));
        kube.patch::<ServiceCidr>("kubernetes", &json!({"spec": {"cidrs": ["10.96.0.0/12"]}}));
        for name in ["shop", "mall"] {
            kube.patch::<Namespace>(name, &json!({}));
        }
        for name in ["node1", "node2", "node3"] {
            kube.node(name, true);
        }
        kube
    }

    /// Merges `patch` into the object, which is created if need be.
    pub fn patch<T: View>(&mut self, name: &str, patch: &Value) {
        let key = key(name);
        let object = self.objects.entry((T::KIND, key.clone())).or_insert_with(|| {
            self.created += 1;
            let time = k8s_openapi::jiff::Timestamp::from_second(self.created.into()).unwrap().to_string();
            let uid = format!("uid{}", self.created);
            json!({"metadata": {"namespace": key.namespace, "name": key.name, "uid": uid, "creationTimestamp": time}})
        });
        let spec = object["spec"].clone();
        json_patch::merge(object, patch);
        if object["spec"] != spec {
            object["metadata"]["generation"] = json!(object["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        }
        self.store.apply::<T>(key, Ok(serde_json::from_value(object.clone()).unwrap()));
    }

    pub fn remove<T: View>(&mut self, name: &str) {
        self.objects.remove(&(T::KIND, key(name)));
        self.store.delete::<T>(key(name));
    }

    pub fn get<T: View>(&self, name: &str) -> &Value {
        self.objects.get(&(T::KIND, key(name))).unwrap_or(&Value::Null)
    }

    pub fn subnet(&mut self, name: &str, spec: &Value) {
        let status = json!({"conditions": [{"type": "Validated", "status": "True"}]});
        self.patch::<Subnet>(name, &json!({"spec": spec, "status": status}));
    }

    pub fn node(&mut self, name: &str, ready: bool) {
        let annotations =
            json!({"ovn.kubernetes.io/port_name": format!("node-{name}"), "ovn.kubernetes.io/chassis": name});
        let status = json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "Unknown" }}]});
        self.patch::<Node>(name, &json!({"metadata": {"annotations": annotations}, "status": status}));
    }

    /// Merges `spec` into a gateway's, which starts with just the external subnet.
    pub fn gateway(&mut self, name: &str, spec: &Value) {
        let mut whole = json!({"external": {"subnet": "external"}});
        json_patch::merge(&mut whole, spec);
        self.patch::<Gateway>(name, &json!({"spec": whole}));
    }

    /// A ready pod `gw<host>` of the gateway, at 10.16.9.`host` and 198.51.100.`host`, with its chain of owners.
    pub fn replica(&mut self, gateway: &str, host: u8) {
        let owned_by =
            |owner: &Value| json!([{"uid": owner["metadata"]["uid"].as_str().unwrap_or("gone"), "controller": true}]);
        let workload = format!("{gateway}-gateway");
        let owners = owned_by(self.get::<Gateway>(gateway));
        self.patch::<Deployment>(&workload, &json!({"metadata": {"ownerReferences": owners}}));
        let owners = owned_by(self.get::<Deployment>(&workload));
        self.patch::<ReplicaSet>(&workload, &json!({"metadata": {"ownerReferences": owners}}));
        let networks = json!([{"name": "kube-system/external", "ips": [format!("198.51.100.{host}")]}]);
        let pod = json!({
            "metadata": {
                "labels": {"postern.dev/gateway": key(gateway).name},
                "ownerReferences": owned_by(self.get::<ReplicaSet>(&workload)),
                "annotations": {
                    "ovn.kubernetes.io/ip_address": format!("10.16.9.{host}"),
                    "k8s.v1.cni.cncf.io/network-status": networks.to_string(),
                },
            },
            "spec": {"nodeName": format!("node{}", host % 3 + 1)},
            "status": {"conditions": [{"type": "ContainersReady", "status": "True"}]},
        });
        self.patch::<Pod>(&format!("{}/gw{host}", key(gateway).namespace), &pod);
    }
}

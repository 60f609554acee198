//! The cluster's objects. Gateway `n` selects the pods whose number leaves `n` when divided by the count of gateways.

use std::net::Ipv4Addr;

use lab::{Json, RELEASE_NAMESPACE};
use postern::{api::Key, egress::names};
use serde_json::{Value, json};

pub const GATEWAYS_PER_NAMESPACE: usize = 5;
pub const NODES: usize = 50;
pub const REPLICAS: usize = 2;
pub const SWITCH: &str = "ovn-default";
pub const ROUTER: &str = "ovn-cluster";

pub fn namespace(gateway: usize) -> String {
    format!("team-{}", gateway / GATEWAYS_PER_NAMESPACE)
}

pub fn app(gateway: usize) -> String {
    format!("service-{gateway}")
}

fn address(base: [u8; 4], offset: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::from(base).to_bits() + u32::try_from(offset).unwrap())
}

fn exit(gateway: usize, replica: usize) -> Ipv4Addr {
    address([198, 18, 1, 0], gateway * REPLICAS + replica)
}

/// A typical gateway as its author writes it: two replicas with static addresses, for one application's pods.
pub fn gateway(number: usize, namespace: &str) -> Value {
    json!({
        "apiVersion": "postern.dev/v2",
        "kind": "VpcEgressGateway",
        "metadata": {"name": format!("exit-{number}"), "namespace": namespace},
        "spec": {
            "replicas": REPLICAS,
            "external": {"subnet": "external", "ips": (0..REPLICAS).map(|it| exit(number, it)).collect::<Vec<_>>()},
            "sources": [{"pods": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "podSelector": {"matchLabels": {"app": app(number)}},
            }}],
        },
    })
}

/// kube-ovn's and Multus's kinds, with no schema, and their objects.
pub fn network() -> [Value; 2] {
    let definition = |group: &str, kind: &str, plural: &str, scope: &str| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        })
    };
    let definitions = json!([
        definition("kubeovn.io", "Vpc", "vpcs", "Cluster"),
        definition("kubeovn.io", "Subnet", "subnets", "Cluster"),
        definition("kubeovn.io", "IPPool", "ippools", "Cluster"),
        definition("k8s.cni.cncf.io", "NetworkAttachmentDefinition", "network-attachment-definitions", "Namespaced"),
    ]);
    let subnet = |name: &str, spec: Value| {
        let status = json!({"conditions": [{"type": "Validated", "status": "True"}]});
        json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": name}, "spec": spec, "status": status})
    };
    let objects = json!([
        {
            "apiVersion": "kubeovn.io/v1", "kind": "Vpc", "metadata": {"name": ROUTER},
            "status": {"router": ROUTER, "defaultLogicalSwitch": SWITCH},
        },
        subnet(SWITCH, json!({"cidrBlock": "10.16.0.0/14", "gateway": "10.16.0.1", "default": true})),
        subnet("external", json!({"cidrBlock": "198.18.0.0/16", "gateway": "198.18.0.1", "provider": "external.default"})),
        {"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition", "metadata": {"name": "external"}},
    ]);
    [definitions, objects].map(|items| json!({"apiVersion": "v1", "kind": "List", "items": items}))
}

pub fn node(number: usize) -> Value {
    let name = format!("node-{number}");
    json!({
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
            "annotations": {"ovn.kubernetes.io/port_name": format!("node-{name}")},
        },
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// The name of a gateway's Deployment.
pub fn workload(gateway: usize) -> String {
    names::workload("", &Key::new(namespace(gateway), format!("exit-{gateway}")))
}

/// A pod, as far as its port in OVN goes.
pub struct Place {
    pub namespace: String,
    pub name: String,
    pub address: Ipv4Addr,
}

impl Place {
    pub fn of_pod(number: usize, gateways: usize) -> Self {
        let gateway = number % gateways;
        let name = format!("{}-7c9d6b5f48-{number:05}", app(gateway));
        Self { namespace: namespace(gateway), name, address: address([10, 16, 32, 0], number) }
    }

    pub fn of_replica(gateway: usize, replica: usize) -> Self {
        let name = format!("{}-5d8f7b6c94-{replica:05}", workload(gateway));
        Self {
            namespace: RELEASE_NAMESPACE.into(),
            name,
            address: address([10, 16, 1, 0], gateway * REPLICAS + replica),
        }
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn port(&self) -> String {
        format!("{}.{}", self.name, self.namespace)
    }

    pub fn mac(&self) -> String {
        let [_, top, high, low] = self.address.octets();
        format!("02:00:00:{top:02x}:{high:02x}:{low:02x}")
    }

    fn annotations(&self) -> Value {
        json!({
            "ovn.kubernetes.io/allocated": "true",
            "ovn.kubernetes.io/cidr": "10.16.0.0/14",
            "ovn.kubernetes.io/gateway": "10.16.0.1",
            "ovn.kubernetes.io/ip_address": self.address,
            "ovn.kubernetes.io/logical_router": ROUTER,
            "ovn.kubernetes.io/logical_switch": SWITCH,
            "ovn.kubernetes.io/mac_address": self.mac(),
            "ovn.kubernetes.io/routed": "true",
        })
    }
}

/// An application's pod, which takes 5 kB as the API server serves it.
pub fn pod(number: usize, gateways: usize) -> Value {
    let (place, app) = (Place::of_pod(number, gateways), app(number % gateways));
    let variable =
        |it| json!({"name": format!("SETTING_{it}"), "value": format!("https://{app}.example.com/api/v1/{it}")});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    json!({
        "metadata": {
            "name": place.name,
            "labels": {
                "app": app,
                "app.kubernetes.io/instance": app,
                "app.kubernetes.io/managed-by": "Helm",
                "app.kubernetes.io/version": "1.42.0",
                "pod-template-hash": "7c9d6b5f48",
            },
            "annotations": place.annotations(),
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-7c9d6b5f48"),
                "uid": "0b1e6a52-6f0c-4c1e-9d55-3f4f5d1c7a10", "controller": true,
            }],
        },
        "spec": {
            "nodeName": format!("node-{}", number / gateways % NODES),
            "containers": [{
                "name": "main",
                "image": format!("registry.example.com/{app}:1.42.0"),
                "env": (0..12).map(variable).collect::<Vec<_>>(),
                "ports": [{"name": "http", "containerPort": 8080}],
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
                "readinessProbe": probe,
                "livenessProbe": probe,
            }],
        },
    })
}

fn owned_by(kind: &str, owner: &Value) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": owner.name(), "uid": owner["metadata"]["uid"], "controller": true}])
}

/// The status of a Deployment whose pods all run.
pub fn rolled_out(deployment: &Value) -> Value {
    json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": REPLICAS, "updatedReplicas": REPLICAS, "readyReplicas": REPLICAS, "availableReplicas": REPLICAS,
    })
}

/// The status of a pod.
pub fn running() -> Value {
    json!({"phase": "Running", "conditions": [{"type": "ContainersReady", "status": "True"}]})
}

pub fn replica_set(deployment: &Value) -> Value {
    let spec = &deployment["spec"];
    json!({
        "metadata": {
            "name": format!("{}-5d8f7b6c94", deployment.name()),
            "labels": spec["template"]["metadata"]["labels"],
            "ownerReferences": owned_by("Deployment", deployment),
        },
        "spec": {"replicas": REPLICAS, "selector": spec["selector"], "template": spec["template"]},
    })
}

/// A gateway's pod, once kube-ovn and Multus have dealt with it.
pub fn replica(set: &Value, gateway: usize, replica: usize) -> Value {
    let (place, mut pod) = (Place::of_replica(gateway, replica), set["spec"]["template"].clone());
    let mut annotations = place.annotations();
    annotations["k8s.v1.cni.cncf.io/network-status"] =
        json!([{"name": "default/external", "ips": [exit(gateway, replica)]}]).to_string().into();
    let more = json!({
        "metadata": {"name": place.name, "annotations": annotations, "ownerReferences": owned_by("ReplicaSet", set)},
        "spec": {"nodeName": format!("node-{}", (gateway * REPLICAS + replica) % NODES)},
    });
    json_patch::merge(&mut pod, &more);
    pod
}

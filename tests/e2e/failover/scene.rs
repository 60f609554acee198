//! One test's share of the cluster: a namespace, and subnets whose addresses no other test's gateway selects.

use std::net::IpAddr;
use std::ops::Deref;

use lab::{BUSYBOX, Host, Kind, Scope};
use serde_json::{Value, json};

use super::cluster::LAB;
use super::gateway::Gateway;
use super::net::Net;
use super::traffic::{Flow, Witness};

pub struct Scene {
    /// Of the namespace, and the prefix of the scene's cluster-wide objects.
    pub name: String,
    /// Picks the scene's addresses, and so differs from test to test.
    number: u8,
    pub witness: Witness,
    pub scope: Scope,
}

impl Scene {
    pub fn new(number: u8) -> Self {
        let scope = LAB.scope(&format!("failover-{number}")).unwrap();
        Self { name: scope.name.clone(), number, witness: Witness::start(), scope }
    }

    /// Creates an object that is removed with the scene.
    pub fn create(&self, api_version: &str, kind: &str, name: &str, spec: &Value) {
        self.scope.apply(&manifest(api_version, kind, name, spec)).unwrap();
    }

    /// A dual-stack subnet of the default VPC. Pods get addresses in the first block of four, and fleets the others.
    pub fn subnet(&self) -> String {
        let number = self.number;
        let spec = json!({
            "cidrBlock": format!("10.{}.0.0/22,fd00:fa:{number}::/112", 100 + number),
            "natOutgoing": true,
            "excludeIps": [format!("10.{0}.1.0..10.{0}.3.254", 100 + number)],
        });
        self.subnet_with("pods", &spec)
    }

    /// A custom VPC with a BFD port and one dual-stack subnet, which has the addresses of [`Scene::subnet`].
    pub fn vpc(&self) -> (String, String) {
        let (vpc, number) = (format!("{}-vpc", self.name), self.number);
        self.create(
            "kubeovn.io/v1",
            "Vpc",
            &vpc,
            &json!({"bfdPort": {"enabled": true, "ip": "10.255.255.254,fd00:ffff::fffe"}}),
        );
        let spec = json!({
            "vpc": vpc,
            "cidrBlock": format!("10.{}.0.0/22,fd00:fa:{number}::/112", 100 + number),
            "excludeIps": [format!("10.{0}.1.0..10.{0}.3.254", 100 + number)],
        });
        (vpc, self.subnet_with("pods", &spec))
    }

    pub fn subnet_with(&self, suffix: &str, spec: &Value) -> String {
        let name = format!("{}-{suffix}", self.name);
        self.create("kubeovn.io/v1", "Subnet", &name, spec);
        name
    }

    /// The scene's own static addresses in the subnet `external`; it has four.
    pub fn external_ips(&self, count: u8) -> Vec<String> {
        let host = |index| 10 + self.number * 4 + index;
        (0..count).map(host).map(|host| format!("198.51.100.{host},2001:db8:1::{host}")).collect()
    }

    /// A source that selects the scene's pods with this label `app`.
    pub fn select(&self, app: &str) -> Value {
        json!({"pods": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
            "podSelector": {"matchLabels": {"app": app}},
        }})
    }

    /// Creates a pod whose label `app` is its name, and does not wait. An empty subnet is the default one.
    pub fn launch(&self, name: &str, subnet: &str, changes: Value) {
        let mut pod = self.scope.pod(name).label("app", name);
        if !subnet.is_empty() {
            pod = pod.subnet(subnet);
        }
        pod.with(|pod| *pod = merged(pod.take(), changes)).create().unwrap();
    }

    pub fn client(&self, name: &str, subnet: &str) -> Client {
        self.client_with(name, subnet, json!({}))
    }

    pub fn client_with(&self, name: &str, subnet: &str, changes: Value) -> Client {
        self.launch(name, subnet, changes);
        self.running(name)
    }

    /// Waits for a pod that has been launched.
    pub fn running(&self, name: &str) -> Client {
        let pod = self.scope.running(name).unwrap();
        let net = Net::of(&pod.target());
        let mut flows: Vec<_> = pod.addresses.iter().map(|address| self.witness.flow(&net, *address)).collect();
        flows.sort_by_key(|flow| flow.from);
        Client { net, flows, node: pod.node }
    }

    /// The network of a fleet. Blocks are 1 and 2, and 3 for a fleet of fewer than 255.
    pub fn block(&self, block: u8) -> String {
        format!("10.{}.{block}.0/24", 100 + self.number)
    }

    /// Many sources in one pod of [`Scene::subnet`], which takes a whole block of addresses as its own.
    pub fn fleet(&self, client: &Client, block: u8, count: usize) -> Vec<Flow> {
        client.net.ip(&format!("route add local {} dev lo", self.block(block)));
        let address = |host| IpAddr::from([10, 100 + self.number, block, host]);
        (0..=u8::MAX).take(count).map(|host| self.witness.flow(&client.net, address(host))).collect()
    }

    /// Creates a gateway on the subnet `external`, and does not wait for it.
    pub fn gateway(&self, name: &str, spec: Value) -> Gateway {
        self.scope.apply(&gateway_manifest(name, spec)).unwrap();
        Gateway::new(self.scope.existing_gateway(name))
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for gateway in LAB.api().list(Kind::GATEWAY, &self.name, "").unwrap_or_default() {
                eprintln!("{}/{}: {}", self.name, gateway["metadata"]["name"], gateway["status"]);
            }
            for namespace in [&self.name, lab::RELEASE_NAMESPACE] {
                eprintln!("{}", LAB.kubectl(&["get", "pods", "--output=wide", "-n", namespace]).unwrap_or_default());
            }
        }
    }
}

fn manifest(api_version: &str, kind: &str, name: &str, spec: &Value) -> String {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
}

pub fn gateway_manifest(name: &str, spec: Value) -> String {
    let usual = json!({"external": {"subnet": "external"}, "bfd": {"enabled": false}});
    manifest("postern.dev/v2", "VpcEgressGateway", name, &merged(usual, spec))
}

/// A pod's containers, when it is to run this script.
pub fn running_script(script: &str) -> Value {
    json!([{"name": "main", "image": BUSYBOX, "command": ["/bin/sh", "-c", script]}])
}

/// A running pod, as one flow for each of its addresses, IPv4 first.
pub struct Client {
    pub net: Net,
    pub node: Host,
    flows: Vec<Flow>,
}

impl Deref for Client {
    type Target = [Flow];

    fn deref(&self) -> &[Flow] {
        &self.flows
    }
}

impl Client {
    /// Waits until each family leaves by one of these exits.
    #[track_caller]
    pub fn until_exit_in(&self, exits: &[IpAddr]) {
        for flow in &self.flows {
            flow.until_exit_in(exits);
        }
    }

    /// The exits of a pod that no gateway selects.
    pub fn node_exits(&self) -> Vec<IpAddr> {
        vec![self.node.v4(), self.node.v6()]
    }
}

fn merged(mut base: Value, changes: Value) -> Value {
    match changes {
        Value::Object(fields) if base.is_object() => {
            for (name, value) in fields {
                base[&name] = merged(base[&name].take(), value);
            }
            base
        }
        other => other,
    }
}

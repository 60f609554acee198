//! Test pods, and the packets that they send.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::addresses::{BUSYBOX, Host};
use crate::api::{Json, Kind};
use crate::handle::Lab;
use crate::net::Net;
use crate::scope::Scope;
use crate::wait::eventually;

#[must_use]
pub struct PodBuilder<'a> {
    scope: &'a Scope,
    object: Value,
}

impl Scope {
    /// A pod that sleeps.
    pub fn pod(&self, name: &str) -> PodBuilder<'_> {
        let spec = json!({
            "containers": [{"name": "main", "image": BUSYBOX}],
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
        });
        PodBuilder { scope: self, object: json!({"metadata": {"name": name}, "spec": spec}) }
    }

    /// Creates as much of a `KubeVirt` machine as kube-ovn looks at, and returns the owner references of its pods.
    pub fn virtual_machine(&self, name: &str) -> Result<Value> {
        let (kind, version) = ("VirtualMachineInstance", "kubevirt.io/v1");
        // Another test may be creating them just now.
        eventually("the CRDs are stored", || self.lab.apply(include_str!("../assets/crds/kubevirt.io.yaml")))?;
        let create = |kind: &str, plural, spec: Value| {
            let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
            eventually("the kind is served", || self.lab.api().create(Kind(version, plural), &self.name, &object))
        };
        create("VirtualMachine", "virtualmachines", json!({"template": {}}))?;
        let uid = create(kind, "virtualmachineinstances", json!({}))?["metadata"]["uid"].take();
        Ok(json!([{"apiVersion": version, "kind": kind, "name": name, "uid": uid}]))
    }

    /// Waits until a pod of this namespace runs.
    pub fn running(&self, name: &str) -> Result<Pod> {
        eventually(&format!("the pod {name} runs"), || {
            let pod = self.lab.api().get(Kind::POD, &self.name, name)?;
            ensure!(pod["status"]["phase"] == "Running", "its status is {}", pod["status"]);
            let addresses = pod["status"]["podIPs"].items().iter().map(|entry| entry["ip"].text().parse());
            Ok(Pod {
                lab: self.lab.clone(),
                namespace: self.name.clone(),
                name: name.into(),
                node: Host::node(pod["spec"]["nodeName"].text()).context("it is on no node of the lab")?,
                addresses: addresses.collect::<Result<_, _>>()?,
            })
        })
    }
}

impl PodBuilder<'_> {
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(|pod| pod["metadata"]["labels"][key] = value.into())
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(|pod| pod["metadata"]["annotations"][key] = value.into())
    }

    pub fn subnet(self, subnet: &str) -> Self {
        self.annotation("ovn.kubernetes.io/logical_switch", subnet)
    }

    pub fn node(self, node: &str) -> Self {
        self.with(|pod| pod["spec"]["nodeName"] = node.into())
    }

    /// Any other change to the Pod object.
    pub fn with(mut self, change: impl FnOnce(&mut Value)) -> Self {
        change(&mut self.object);
        self
    }

    /// Creates the pod without waiting; see [`Scope::running`].
    pub fn create(&self) -> Result<()> {
        self.scope.lab.api().create(Kind::POD, &self.scope.name, &self.object).map(drop)
    }

    pub fn start(&self) -> Result<Pod> {
        self.create()?;
        self.scope.running(self.object.name())
    }
}

/// A pod that was running when this was made.
#[derive(Clone)]
pub struct Pod {
    pub(crate) lab: Lab,
    pub namespace: String,
    pub name: String,
    pub node: Host,
    pub addresses: Vec<IpAddr>,
}

impl Pod {
    /// Its address in the family of `other`.
    pub fn address_like(&self, other: IpAddr) -> Result<IpAddr> {
        let address = self.addresses.iter().copied().find(|address| address.is_ipv4() == other.is_ipv4());
        address.with_context(|| format!("{} has no address of the family of {other}", self.name))
    }

    /// `namespace/name`, as [`Lab::net`] and [`Lab::ip`] take it.
    pub fn target(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn net(&self) -> Result<Net> {
        self.lab.net(&self.target())
    }

    /// The source address that the echo server at `server` sees on a new TCP connection.
    pub fn seen_as(&self, server: IpAddr) -> Result<IpAddr> {
        self.net()?.seen_as(server)
    }

    pub fn until_seen_as(&self, server: IpAddr, wanted: IpAddr) -> Result<()> {
        eventually(&format!("{server} sees {} as {wanted}", self.name), || {
            let seen = self.seen_as(server)?;
            ensure!(seen == wanted, "it is seen as {seen}");
            Ok(())
        })
    }

    /// Waits until the pod takes the normal exit, through its node.
    pub fn until_seen_as_node(&self, server: IpAddr) -> Result<()> {
        self.until_seen_as(server, self.node.address_like(server))
    }

    /// Sets a label, or removes it.
    pub fn label(&self, key: &str, value: Option<&str>) -> Result<()> {
        let patch = json!({"metadata": {"labels": {key: value}}});
        self.lab.api().patch(Kind::POD, &self.namespace, &self.name, &patch).map(drop)
    }
}

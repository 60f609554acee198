//! A blocking Kubernetes client for JSON objects. It costs far less than `kubectl`, so polling uses it.

use std::path::Path;

use anyhow::{Context, Result};
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::wait::PATIENCE;

/// A resource: its `apiVersion` and its plural name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(pub &'static str, pub &'static str);

impl Kind {
    pub const ATTACHMENT: Self = Self("k8s.cni.cncf.io/v1", "network-attachment-definitions");
    pub const DEFINITION: Self = Self("apiextensions.k8s.io/v1", "customresourcedefinitions");
    pub const DEPLOYMENT: Self = Self("apps/v1", "deployments");
    pub const EGRESS_POOL: Self = Self("postern.dev/v2", "egresspools");
    pub const ENDPOINT_SLICE: Self = Self("discovery.k8s.io/v1", "endpointslices");
    pub const EVENT: Self = Self("v1", "events");
    pub const GATEWAY: Self = Self("postern.dev/v2", "vpcegressgateways");
    pub const IP_POOL: Self = Self("kubeovn.io/v1", "ippools");
    pub const LEASE: Self = Self("coordination.k8s.io/v1", "leases");
    pub const NAMESPACE: Self = Self("v1", "namespaces");
    pub const NETWORK_POLICY: Self = Self("networking.k8s.io/v1", "networkpolicies");
    pub const NODE: Self = Self("v1", "nodes");
    pub const POD: Self = Self("v1", "pods");
    pub const SECRET: Self = Self("v1", "secrets");
    pub const SERVICE: Self = Self("v1", "services");
    pub const SERVICE_ACCOUNT: Self = Self("v1", "serviceaccounts");
    pub const SUBNET: Self = Self("kubeovn.io/v1", "subnets");
    pub const VIP: Self = Self("kubeovn.io/v1", "vips");
    pub const VPC: Self = Self("kubeovn.io/v1", "vpcs");

    fn at(self, namespace: &str) -> Request {
        let Self(version, plural) = self;
        let root = if version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        Request::new(format!("/{root}/{version}{scope}/{plural}"))
    }
}

/// In every method, an empty `namespace` means cluster scope.
pub struct Api {
    client: Client,
    runtime: Runtime,
}

impl Api {
    /// The client keeps to the network of the thread that calls this.
    pub(crate) fn connect(kubeconfig: &Path) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig)?;
            let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
            config.proxy_url = None;
            anyhow::Ok(Client::try_from(config)?)
        })?;
        Ok(Self { client, runtime })
    }

    /// Runs a future inside the lab's network.
    pub fn run<T, F>(&self, work: impl FnOnce(Client) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = kube::Result<T>> + Send + 'static,
    {
        let work = work(self.client.clone());
        let task = self.runtime.spawn(async { tokio::time::timeout(PATIENCE, work).await });
        Ok(self.runtime.block_on(task)?.context("the API server did not answer")??)
    }

    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(&self, work: impl FnOnce(Client) -> F) {
        self.runtime.spawn(work(self.client.clone()));
    }

    pub fn find(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        let request = kind.at(namespace).get(name, &GetParams::default())?;
        self.run(|client| async move { unless_missing(client.request(request).await) })
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        self.find(kind, namespace, name)?.with_context(|| format!("{} has no {namespace}/{name}", kind.1))
    }

    /// `labels` is a selector, and may be empty.
    pub fn list(&self, kind: Kind, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let request = kind.at(namespace).list(&ListParams::default().labels(labels))?;
        let mut list: Value = self.run(|client| async move { client.request(request).await })?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    pub fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value> {
        let request = kind.at(namespace).create(&PostParams::default(), serde_json::to_vec(object)?)?;
        self.run(|client| async move { client.request(request).await })
    }

    /// A JSON merge patch.
    pub fn patch(&self, kind: Kind, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let request = kind.at(namespace).patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.run(|client| async move { client.request(request).await })
    }

    pub fn patch_status(&self, kind: Kind, namespace: &str, name: &str, status: &Value) -> Result<Value> {
        let patch = Patch::Merge(serde_json::json!({"status": status}));
        let request = kind.at(namespace).patch_subresource("status", name, &PatchParams::default(), &patch)?;
        self.run(|client| async move { client.request(request).await })
    }

    /// Starts the deletion, and does not wait for it. A missing object is no error.
    pub fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        let request = kind.at(namespace).delete(name, &DeleteParams::background())?;
        self.run(|client| async move { unless_missing(client.request(request).await) }).map(drop)
    }
}

fn unless_missing(result: kube::Result<Value>) -> kube::Result<Option<Value>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

/// Lenient reading of JSON: what is absent is empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    /// An object's `metadata.name`.
    fn name(&self) -> &str;
    fn annotation(&self, key: &str) -> &str;
    /// The entry of `status.conditions` with this type, or null.
    fn condition(&self, kind: &str) -> &Value;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key].text()
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].items().iter().find(|entry| entry["type"] == kind).unwrap_or(&Value::Null)
    }
}

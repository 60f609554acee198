//! A model API server: versions, generations, finalizers, and a log of events for watches.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use postern::{
    api::{
        AnyView, ApiWrite, Changes, Cluster, Key, Kind, KindLoader, Verb, View, WriteError, WriteResult,
        gateway::{UID_LABEL, V2, v2::Gateway},
        views::{Attachment, Deployment, KeySecret, MutatingWebhooks, Namespace, Node, Pod, ServiceCidr, Subnet, Vpc},
    },
    egress::{ADMISSION_INPUTS, PLANNING_INPUTS, admit, names},
    runtime::step::Time,
};
use serde_json::{Value, json};

pub const NODES: [&str; 3] = ["node1", "node2", "node3"];

/// The kinds that the controller watches.
pub(crate) fn inputs() -> Vec<KindLoader> {
    [ADMISSION_INPUTS, PLANNING_INPUTS, &[KindLoader::of::<MutatingWebhooks>(), KindLoader::of::<KeySecret>()]].concat()
}

/// Keys are written `namespace/name`.
pub fn key(text: &str) -> Key {
    text.split_once('/').map_or_else(|| Key::global(text), |(namespace, name)| Key::new(namespace, name))
}

/// Where the gateways' pods are.
pub const NAMESPACE: &str = "postern-system";

/// The Deployment and the budget of the gateway `namespace/name`.
pub fn workload(gateway: &str) -> String {
    format!("{NAMESPACE}/{}", names::workload("", &key(gateway)))
}

pub struct WatchEvent {
    pub at: Time,
    pub key: Key,
    /// `None` for a deletion.
    pub view: Option<Result<AnyView, String>>,
}

#[derive(Default)]
pub struct ApiServer {
    objects: BTreeMap<(&'static str, Key), Value>,
    /// The same objects as views.
    pub cluster: Cluster,
    /// By kind.
    pub(crate) events: BTreeMap<&'static str, Vec<WatchEvent>>,
    pub(crate) revision: u32,
    pub(crate) now: Time,
    /// What mutating webhooks do to each Deployment that is applied.
    pub mutate_deployment: Option<fn(&mut Value)>,
    /// The list that admission uses. It follows the stored one as late as it can, which is when it is probed.
    pub(crate) webhooks_in_use: Vec<Value>,
}

impl ApiServer {
    /// The default VPC with `ovn-default` and an IPv4 `batch`, an external subnet, and three nodes.
    pub fn new(default_cidrs: &str) -> Self {
        let mut api = Self::default();
        let bfd = json!({"name": "bfd", "ip": "10.16.0.1"});
        let status = json!({"router": "ovn-cluster", "defaultLogicalSwitch": "ovn-default", "bfdPort": bfd});
        api.patch::<Vpc>("ovn-cluster", &json!({"status": status}));
        api.subnet("ovn-default", &json!({"cidrBlock": default_cidrs}));
        api.subnet("batch", &json!({"cidrBlock": "10.17.0.0/24"}));
        api.subnet("external", &json!({"cidrBlock": "198.51.100.0/24", "provider": "external.kube-system"}));
        api.patch::<Attachment>("kube-system/external", &json!({}));
        api.patch::<ServiceCidr>("kubernetes", &json!({"spec": {"cidrs": ["10.96.0.0/12"]}}));
        for name in ["shop", "mall", NAMESPACE] {
            api.patch::<Namespace>(name, &json!({}));
        }
        for name in NODES {
            api.node(name, true);
        }
        api
    }

    pub fn get<T: View>(&self, name: &str) -> &Value {
        self.objects.get(&(T::KIND.name, key(name))).unwrap_or(&Value::Null)
    }

    /// Merges `patch` into the object, which is created if need be.
    pub fn patch<T: View>(&mut self, name: &str, patch: &Value) {
        self.edit(&KindLoader::of::<T>(), &key(name), |object| json_patch::merge(object, patch));
    }

    /// Begins a deletion. The object stays until someone removes it, or a gateway's last finalizer goes.
    pub fn terminate<T: View>(&mut self, name: &str) {
        if self.get::<T>(name)["metadata"]["deletionTimestamp"].is_null() {
            let time = Timestamp::from_second(self.now.0.as_secs().try_into().unwrap()).unwrap();
            self.patch::<T>(name, &json!({"metadata": {"deletionTimestamp": time}}));
        }
    }

    /// Removes an object whatever its finalizers.
    pub fn remove<T: View>(&mut self, name: &str) {
        self.publish(&KindLoader::of::<T>(), key(name), None);
    }

    /// Stores an object as it is, generation included.
    pub fn replace<T: View>(&mut self, name: &str, object: Value) {
        self.publish(&KindLoader::of::<T>(), key(name), Some(object));
    }

    /// Shows watches another view of an object than the one that is stored.
    pub fn show<T: View>(&mut self, name: &str, view: Result<T, String>) {
        let view = Some(view.map(|view| std::sync::Arc::new(view) as AnyView));
        self.events.entry(T::KIND.name).or_default().push(WatchEvent { at: self.now, key: key(name), view });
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

    /// Sets one of a pod's conditions, and leaves the others.
    pub fn condition(&mut self, pod: &str, kind: &str, holds: bool) {
        let condition = json!({"type": kind, "status": if holds { "True" } else { "False" }});
        self.edit(&KindLoader::of::<Pod>(), &key(pod), |object| set_condition(object, &condition));
    }

    /// What has changed since the last call, for a reader of [`cluster`](Self::cluster) that has no watches.
    pub fn take_changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        for loader in inputs() {
            (loader.table_mut)(&mut self.cluster).set_synced();
            self.events
                .remove(loader.kind.name)
                .into_iter()
                .flatten()
                .for_each(|event| changes.note(loader.kind, event.key));
        }
        changes
    }

    pub fn write(&mut self, ApiWrite { kind, key, verb, body }: &ApiWrite) -> WriteResult {
        let loader = loader(*kind);
        let present = self.objects.get(&(kind.name, key.clone()));
        let differs = |field: &str| {
            let wanted = &body["metadata"][field];
            !wanted.is_null() && present.is_some_and(|present| present["metadata"][field] != *wanted)
        };
        let owner = |object: &Value| object["metadata"]["labels"][UID_LABEL].clone();
        match verb {
            Verb::ApplyUnlessForeign if present.is_some_and(|present| owner(present) != owner(body)) => {
                return Err(WriteError::NotOwned(kind.name));
            }
            Verb::Apply | Verb::ApplyUnlessForeign => {
                let mut applied = body.clone();
                self.mutate_deployment.filter(|_| *kind == Deployment::KIND).inspect(|mutate| mutate(&mut applied));
                self.edit(&loader, key, |object| {
                    object["spec"] = Value::Null;
                    json_patch::merge(object, &applied);
                });
            }
            Verb::Create if present.is_none() => self.edit(&loader, key, |object| json_patch::merge(object, body)),
            Verb::Create => return Err(WriteError::Outdated),
            _ if present.is_none() || differs("uid") || differs("resourceVersion") => return Err(WriteError::Outdated),
            Verb::Delete | Verb::ForceDelete => self.publish(&loader, key.clone(), None),
            Verb::Condition => {
                self.edit(&loader, key, |object| set_condition(object, &body["status"]["conditions"][0]));
            }
            Verb::Ungate => self.edit(&loader, key, |object| object["spec"]["schedulingGates"] = json!([])),
            // Only this write of a gateway reaches the mutating webhook.
            Verb::Patch if *kind == Gateway::KIND => self.edit(&loader, key, |object| {
                let old = object.clone();
                json_patch::merge(object, body);
                object["apiVersion"] = V2.into();
                admit::defaults(object, Some(&old), &Cluster::default(), &admit::Config::default());
            }),
            Verb::Patch | Verb::Scale | Verb::Finalizers | Verb::Status => {
                self.edit(&loader, key, |object| json_patch::merge(object, body));
            }
        }
        Ok(self.objects.get(&(kind.name, key.clone())).and_then(|object| object["metadata"]["generation"].as_i64()))
    }

    fn edit(&mut self, loader: &KindLoader, key: &Key, edit: impl FnOnce(&mut Value)) {
        let old = self.objects.get(&(loader.kind.name, key.clone()));
        let mut object = old.cloned().unwrap_or_else(|| {
            let (uid, time) = (format!("uid{}", self.revision), Timestamp::from_second(self.revision.into()).unwrap());
            json!({"metadata": {"namespace": key.namespace, "name": key.name, "uid": uid, "creationTimestamp": time.to_string()}})
        });
        edit(&mut object);
        if old == Some(&object) {
            return;
        }
        let metadata = &object["metadata"];
        let is_finalized = metadata["finalizers"].as_array().is_none_or(Vec::is_empty);
        if loader.kind == Gateway::KIND && metadata["deletionTimestamp"].is_string() && is_finalized {
            return self.publish(loader, key.clone(), None);
        }
        if old.is_none_or(|old| old["spec"] != object["spec"] || old["webhooks"] != object["webhooks"]) {
            object["metadata"]["generation"] = json!(metadata["generation"].as_i64().unwrap_or(0) + 1);
        }
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        self.publish(loader, key.clone(), Some(object));
    }

    fn publish(&mut self, loader: &KindLoader, key: Key, object: Option<Value>) {
        self.revision += 1;
        let (view, table) =
            (object.as_ref().map(|it| Ok((loader.decode_value)(it).unwrap())), (loader.table_mut)(&mut self.cluster));
        match view.clone() {
            Some(view) => table.store(key.clone(), view),
            None => table.delete(&key),
        };
        match object {
            Some(object) => self.objects.insert((loader.kind.name, key.clone()), object),
            None => self.objects.remove(&(loader.kind.name, key.clone())),
        };
        self.events.entry(loader.kind.name).or_default().push(WatchEvent { at: self.now, key, view });
    }
}

fn loader(kind: Kind) -> KindLoader {
    inputs().into_iter().find(|loader| loader.kind == kind).unwrap()
}

fn set_condition(object: &mut Value, condition: &Value) {
    let mut all = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
    match all.iter_mut().find(|it| it["type"] == condition["type"]) {
        Some(old) => old.clone_from(condition),
        None => all.push(condition.clone()),
    }
    object["status"]["conditions"] = all.into();
}

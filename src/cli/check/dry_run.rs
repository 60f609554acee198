//! `kubectl apply`, run in memory: the cluster as it would be, and what admission would say on the way.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde_json::{Value, json};

use super::{
    envelope,
    kinds::{ADMITTED, Admitted, Context},
    remark::Remarks,
};
use crate::{
    api::{Cluster, Findings, Key, Kind, KindLoader, View, egress_pool::EgressPool, views::Vpc},
    cli::live::{self, Failure},
    egress::admit,
    input::{self, Document},
};

/// A document of a kind that has a table.
struct Item<'a> {
    document: &'a Document,
    loader: KindLoader,
    key: Key,
    object: Value,
}

pub struct DryRun<'a> {
    documents: &'a [Document],
    items: Vec<Item<'a>>,
    loaders: Vec<KindLoader>,
    /// The cluster's own form of the objects that the input names.
    stored: BTreeMap<(Kind, Key), Value>,
    pub cluster: Cluster,
    /// What could not be checked, and why.
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Outcome {
    pub remarks: Remarks,
    /// The objects of the kinds that Postern admits, as they would be stored.
    pub judged: Vec<(Kind, Value)>,
}

fn is_of(document: &Document, kind: Kind) -> bool {
    document.group() == kind.group && document.kind() == kind.name
}

fn admitted(document: &Document) -> Option<&'static Admitted> {
    ADMITTED.iter().find(|admitted| is_of(document, admitted.loader.kind))
}

impl<'a> DryRun<'a> {
    /// Keeps the kinds that the rules for `documents` need, and those of `more`.
    pub fn new(documents: &'a [Document], namespace: &str, more: &[KindLoader]) -> Self {
        let needed = documents
            .iter()
            .filter_map(admitted)
            .flat_map(|kind| kind.reads.iter().copied().flatten().chain([&kind.loader]));
        let mut seen = BTreeSet::new();
        let loaders: Vec<KindLoader> =
            more.iter().chain(needed).filter(|loader| seen.insert(loader.kind)).copied().collect();
        let item = |document: &'a Document| {
            let loader = *loaders.iter().find(|loader| is_of(document, loader.kind))?;
            let mut object = document.pruned();
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                if !loader.namespaced {
                    metadata.remove("namespace");
                } else if metadata.get("namespace").is_none_or(|given| given == "") {
                    metadata.insert("namespace".into(), namespace.into());
                }
            }
            Some(Item { document, loader, key: input::key(&object), object })
        };
        let items = documents.iter().filter_map(item).collect();
        Self { documents, items, loaders, stored: BTreeMap::new(), cluster: Cluster::default(), notes: Vec::new() }
    }

    /// Starts from what a cluster holds. `each` sees every object of it.
    pub async fn start_from(&mut self, client: &Client, mut each: impl FnMut(&Value)) -> anyhow::Result<()> {
        let named: BTreeSet<(Kind, &Key)> = self.items.iter().map(|item| (item.loader.kind, &item.key)).collect();
        for loader in &self.loaders {
            let keep = |object: Value| {
                each(&object);
                let key = input::key(&object);
                if named.contains(&(loader.kind, &key)) {
                    self.stored.insert((loader.kind, key), object);
                }
            };
            match live::fill(client, loader, &mut self.cluster, keep).await {
                Err(Failure::Forbidden(kind)) => self.notes.push(format!("you may not list {kind}, so none was read")),
                result => result?,
            }
        }
        Ok(())
    }

    /// Starts from nothing. The input is taken to hold all objects of each kind that it holds any of.
    pub fn start_empty(&mut self, config: &admit::Config) {
        // kube-ovn makes the default VPC itself, so a folder with only other VPCs says nothing about it.
        let counts = |item: &&Item| item.loader.kind != Vpc::KIND || item.key.name == config.cluster_router;
        for item in self.items.iter().filter(counts) {
            (item.loader.table_mut)(&mut self.cluster).set_synced();
        }
        // It makes these too. Their ranges are not known, so they count as existing and unread.
        for name in ["ovn-default", "join"] {
            self.cluster.subnets.undecodable.insert(Key::global(name), "it is not in the input".into());
        }
    }

    /// Stores what is only referred to, and then admits the rest in order.
    pub fn apply(&mut self, egress: &admit::Config) -> Outcome {
        let mut outcome = Outcome::default();
        let (mut judged, referred): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.items).into_iter().partition(|item| admitted(item.document).is_some());
        // A gateway is held to a pool wherever that stands in the input.
        judged.sort_by_key(|item| item.loader.kind != EgressPool::KIND);
        for Item { document, loader, key, mut object } in referred {
            inherit(&mut object, self.stored.get(&(loader.kind, key.clone())));
            if let Err(error) = self.cluster.insert_manifest(&object) {
                let mut findings = Findings::default();
                findings.warn("kind", format!("this {} cannot be read, so it is left out: {error}", loader.kind.name));
                outcome.remarks.add(document, &key, findings);
            }
        }
        for document in self.documents.iter().filter(|document| admitted(document).is_none()) {
            outcome.remarks.add(document, &input::key(&document.value), envelope::near_miss(document));
        }
        let (mut seen, mut created) = (BTreeMap::new(), Timestamp::now());
        for Item { document, loader: KindLoader { kind, .. }, key, mut object } in judged {
            let mut findings = envelope::check(document, &object);
            if let Some(first) = seen.insert((kind, key.clone()), document).filter(|_| !key.name.is_empty()) {
                let place = first.locate("metadata.name");
                let message = format!("replaces the {} {key} of {}:{}", kind.name, place.file(), place.line());
                findings.warn("metadata.name", message);
            }
            // The rules would check an object with unreadable metadata under the wrong name.
            if !envelope::has_readable_metadata(&object) {
                object["metadata"] = json!({"namespace": key.namespace, "name": key.name});
            }
            let old = self.stored.get(&(kind, key.clone()));
            inherit(&mut object, old);
            let context = Context { old, cluster: &self.cluster, egress };
            findings.extend(admitted(document).into_iter().flat_map(|rules| (rules.review)(&mut object, &context)));
            // Age breaks ties between gateways, and what is applied first is older.
            created = created.saturating_add(SignedDuration::from_secs(1)).unwrap_or(created);
            json_patch::merge(&mut object, &json!({"metadata": {"creationTimestamp": born(old, created)}}));
            if !findings.has_errors()
                && let Err(error) = self.cluster.insert_manifest(&object)
            {
                findings.error("kind", format!("this {} cannot be read: {error}", kind.name));
            }
            outcome.remarks.add(document, &key, findings);
            outcome.judged.push((kind, object));
        }
        outcome
    }
}

fn born(old: Option<&Value>, now: Timestamp) -> Value {
    old.map_or_else(|| now.to_string().into(), |old| old["metadata"]["creationTimestamp"].clone())
}

/// Gives an object the parts of the stored one that an apply leaves alone.
fn inherit(object: &mut Value, old: Option<&Value>) {
    let Some(old) = old.filter(|_| object["metadata"].is_object()) else { return };
    for field in ["uid", "creationTimestamp", "deletionTimestamp", "finalizers", "generation"] {
        if let Some(value) = old["metadata"].get(field) {
            object["metadata"][field] = value.clone();
        }
    }
    // Labels and annotations that others added stay. The conversion annotation is part of the spec, and does not.
    for field in ["labels", "annotations"] {
        let others = old["metadata"][field].as_object().into_iter().flatten();
        let applied = &old["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"];
        let applied: Value = serde_json::from_str(applied.as_str().unwrap_or_default()).unwrap_or_default();
        for (name, value) in others.filter(|(name, _)| *name != crate::api::gateway::CONVERSION) {
            let ours = &mut object["metadata"][field];
            if applied["metadata"][field][name].is_null()
                && (ours.is_null() || ours.is_object())
                && ours[name].is_null()
            {
                ours[name] = value.clone();
            }
        }
    }
    if let Some(status) = old.get("status") {
        object["status"] = status.clone();
    }
}

//! What the commands of several modules share.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::Context;
use kube::Client;
use prometheus_client::registry::Registry;
use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{ApiWrite, Cluster, Key, Kind, KindLoader, View},
    cli::{
        live::{self, Failure, Listed},
        output,
    },
    input,
    runtime::{self, metrics::Controllers},
};

const EVENT: Kind = Kind { group: "", version: "v1", name: "Event", plural: "events" };

/// How one object fares, and why.
#[derive(Serialize)]
pub struct Explanation {
    pub kind: &'static str,
    pub name: String,
    /// `None` for one that the module has nothing to do for.
    pub works: Option<bool>,
    /// It follows the object's name.
    pub summary: String,
    pub details: Vec<String>,
}

impl Explanation {
    pub(super) fn new<T: View>(name: &impl ToString, works: Option<bool>, summary: impl Into<String>) -> Self {
        Self { kind: T::KIND.name, name: name.to_string(), works, summary: summary.into(), details: Vec::new() }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {} {}", self.kind, self.name, self.summary)?;
        self.details.iter().try_for_each(|detail| writeln!(f, "  {detail}"))
    }
}

/// Lists a kind into its table, and returns its objects.
pub(super) async fn read<T: View>(
    client: &Client,
    namespace: Option<&str>,
    cluster: &mut Cluster,
) -> Listed<Vec<Value>> {
    let (loader, objects) = (KindLoader::of::<T>(), live::list(client, T::KIND, namespace, None).await?);
    for object in &objects {
        live::store(&loader, object, cluster);
    }
    Ok(objects)
}

/// The fields of an object that Postern has written, as the API server's record of managers tells.
pub(super) fn our_fields(object: &Value) -> impl Iterator<Item = &Value> {
    let managers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    managers.filter(|it| it["manager"] == runtime::MANAGER).map(|it| &it["fieldsV1"])
}

/// Lists a kind into its table, and returns the objects that Postern has written to.
pub(super) async fn read_ours<T: View>(
    client: &Client,
    namespace: Option<&str>,
    cluster: &mut Cluster,
) -> Listed<BTreeSet<Key>> {
    let objects = read::<T>(client, namespace, cluster).await?;
    Ok(objects.iter().filter(|object| our_fields(object).next().is_some()).map(input::key).collect())
}

/// The latest warning about each object of a kind, by its UID. The API server keeps events for an hour.
pub(super) async fn warnings(client: &Client, kind: Kind, namespace: Option<&str>) -> Listed<BTreeMap<String, String>> {
    let selector = format!("involvedObject.kind={},type=Warning,reportingComponent={}", kind.name, runtime::MANAGER);
    let mut events = match live::with_fields(client, EVENT, namespace, &selector).await {
        Err(Failure::Forbidden(_)) => Vec::new(),
        listed => listed?,
    };
    events.sort_by_key(|event| {
        event["series"]["lastObservedTime"].as_str().or(event["eventTime"].as_str()).map(String::from)
    });
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Ok(events.iter().map(|event| (text(&event["involvedObject"]["uid"]), text(&event["message"]))).collect())
}

/// The arguments of a pod template's containers, and of their commands.
pub(super) fn arguments(pod: &Value) -> impl Iterator<Item = &str> {
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let lists = containers.flat_map(|container| [&container["command"], &container["args"]]);
    lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str)
}

/// Makes the writes of `cleanup`, unless it is a dry run, and prints them.
pub(super) struct Remover {
    pub dry_run: bool,
    pub count: usize,
    metrics: Controllers,
}

impl Remover {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, count: 0, metrics: Controllers::new(&mut Registry::default()) }
    }

    pub fn say(&mut self, line: &str) -> anyhow::Result<()> {
        self.count += 1;
        output::print(&format!("{line}{}\n", if self.dry_run { " (dry run)" } else { "" }))
    }

    pub async fn write(&mut self, client: &Client, write: &ApiWrite) -> anyhow::Result<()> {
        self.write_as(client, write, &write.to_string()).await
    }

    pub async fn write_as(&mut self, client: &Client, write: &ApiWrite, words: &str) -> anyhow::Result<()> {
        if !self.dry_run {
            runtime::perform(write, client, &self.metrics).await.with_context(|| format!("cannot {words}"))?;
        }
        self.say(words)
    }
}

//! Compares what an export offers with what is published, and says what to write.

mod istio;
mod names;
mod offer;
mod patch;
mod pods;
mod status;
#[cfg(test)]
mod tests;
mod world;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::{
    names::Names,
    offer::{Obstacle, Offer},
    patch::replacing,
    status::{Progress, Verdict},
};
pub use self::{
    pods::Selection,
    world::{Hub, World},
};
use crate::{
    api::{
        ApiWrite, Cluster, Key, Notice, Subject, Verb, syntax,
        views::{ExportConfig, ServiceExport},
    },
    runtime::step::{Goal, Mode, Plan},
};

pub const FINALIZER: &str = "networking.kubeslice.io/serviceexport-finalizer";
const SLICE_LABEL: &str = "kubeslice.io/slice";
/// Marks the hub objects that Postern made, which are the only ones that it removes with no export to say so.
const MADE_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "postern");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    /// This cluster's name on the hub.
    pub cluster: String,
    /// The project's namespace there.
    pub project: String,
}

/// The writes to [`ExportConfig`] are for the hub. An export that is gone has its leftovers removed.
pub fn plan(key: &Key, world: &World, config: &Config) -> Plan<ApiWrite> {
    let (cluster, names) = (world.cluster, Names { export: key, cluster: &config.cluster });
    if cluster.exports.undecodable.contains_key(key) {
        return Plan::default();
    }
    let export = cluster.exports.get(key);
    let offer = export.filter(|it| !it.metadata.is_terminating()).map(|export| Offer::new(names, export, cluster));
    let (publishing, progress) = match &offer {
        Some(Err(Obstacle::SliceUnknown)) => (Vec::new(), Progress::default()),
        offer => publish(names, offer.as_ref().and_then(|it| it.as_ref().ok()), export.is_some(), world, config),
    };
    let Some(export) = export else { return Plan { steps: publishing, ..Plan::default() } };

    let (metadata, version) = (&export.metadata, &export.metadata.resource_version);
    let finalizer =
        |wanted| ApiWrite::finalizer::<ServiceExport>(key, version, &metadata.finalizers, FINALIZER, wanted);
    let Verdict { status, mut notices } = Verdict::new(names, export, offer.as_ref(), &progress, world);
    let status = (status != export.status)
        .then(|| ApiWrite::status::<ServiceExport>(key, version, &replacing(&json!(export.status), json!(status))));
    let offered = offer.as_ref().map(|it| it.as_ref().map(|it| (&it.pods, it.slice.ingress, &it.slice.ingress_pod)));
    let goal = Goal::new(&(&metadata.uid, &export.spec, offered, progress.hub_unknown, world.refusal));
    let first = match offer {
        None if progress.is_done() => finalizer(false).inspect(|_| {
            notices.push(Notice::warning("ServiceExportDeleted", "the export is withdrawn"));
        }),
        None => status,
        // The finalizer is in place before anything is published.
        Some(_) => finalizer(true)
            .inspect(|_| notices.retain(|_| world.mode == Mode::Observe))
            .or_else(|| label(key, export))
            .or(status),
    };
    Plan {
        steps: first.into_iter().chain(publishing).collect(),
        events: notices.into_iter().map(|notice| notice.about::<ServiceExport>(key, &metadata.uid)).collect(),
        goal: Some((goal, Subject::of::<ServiceExport>(key, &metadata.uid))),
    }
}

/// Which of an export's pods are offered, or why the export offers nothing at all.
pub fn selection(export: &ServiceExport, cluster: &Cluster) -> Result<Selection, String> {
    let names = Names { export: &export.metadata.key(), cluster: "" };
    Offer::new(names, export, cluster)
        .map(|offer| offer.selection)
        .map_err(|it| status::obstructed(export, &it).1.message)
}

/// The exports that have something published, whether or not they still exist.
pub fn published(cluster: &Cluster, hub: Hub, config: &Config) -> BTreeSet<Key> {
    let entries = cluster.service_entries.iter().filter_map(|(_, it)| istio::entry_owner(it, &config.cluster));
    let routes = cluster.virtual_services.iter().filter_map(|(_, it)| istio::route_owner(it, &config.cluster));
    let mut keys: BTreeSet<_> = entries.chain(routes).collect();
    if let Hub::Up(table) = hub {
        let ours = table.iter().map(|(_, it)| &it.spec).filter(|spec| spec.source_cluster == config.cluster);
        keys.extend(ours.map(|spec| Key::new(&spec.service_namespace, &spec.service_name)));
    }
    keys
}

impl Config {
    pub fn hub_key(&self, export: &Key) -> Key {
        Key::new(&self.project, Names { export, cluster: &self.cluster }.on_hub())
    }
}

fn label(key: &Key, ServiceExport { metadata, spec, .. }: &ServiceExport) -> Option<ApiWrite> {
    let due = metadata.labels.get(SLICE_LABEL) != Some(&spec.slice) && syntax::label_value(&spec.slice).is_ok();
    let patch = || json!({"metadata": {"labels": {SLICE_LABEL: spec.slice}}});
    due.then(|| ApiWrite::patch::<ServiceExport>(key, &metadata.resource_version, patch()))
}

fn publish(
    names: Names,
    offer: Option<&Offer>,
    exists: bool,
    world: &World,
    config: &Config,
) -> (Vec<ApiWrite>, Progress) {
    let mut progress = Progress::default();
    let mut on_hub = None;
    if let Hub::Up(table) = world.hub {
        let key = config.hub_key(names.export);
        let present = table.get(&key).map(|it| &**it);
        match present.and_then(|present| rival(names, present)) {
            Some(rival) if offer.is_some() => {
                progress.conflict =
                    Some(format!("{} on the hub belongs to {rival}; rename one of the two exports", key.name));
            }
            Some(_) => {}
            None => {
                let ours = present.filter(|it| exists || it.metadata.labels.get(MADE_BY.0) == Some(MADE_BY.1));
                on_hub = hub_write(&key, ours, offer);
                // What is written to a terminating object is lost with it.
                progress.hub_due =
                    on_hub.is_some() || offer.is_some() && ours.is_some_and(|it| it.metadata.is_terminating());
            }
        }
    } else {
        progress.hub_unknown = true;
    }

    let routed = offer.filter(|offer| offer.slice.ingress && progress.conflict.is_none());
    let istio::Writes { make, remove, blocked_by } = istio::writes(names, routed, world.cluster);
    if let Some(key) = blocked_by {
        progress.conflict =
            Some(format!("the VirtualService {key} is not this export's; delete it, or rename the export"));
        on_hub.take_if(|write| write.verb != Verb::Delete);
    }
    progress.istio_due = !make.is_empty() || !remove.is_empty();
    (make.into_iter().chain(on_hub).chain(remove).collect(), progress)
}

/// The other export that has a rightful claim to this hub object's name. Anything else in its spec is drift.
fn rival(names: Names, ExportConfig { metadata, spec }: &ExportConfig) -> Option<String> {
    let export = &Key::new(&spec.service_namespace, &spec.service_name);
    let rightful = Names { export, cluster: &spec.source_cluster }.on_hub() == metadata.name;
    (rightful && export != names.export).then(|| format!("{export} of cluster {}", spec.source_cluster))
}

fn hub_write(key: &Key, present: Option<&ExportConfig>, offer: Option<&Offer>) -> Option<ApiWrite> {
    let wanted = offer.map(Offer::on_hub);
    let Some(ExportConfig { metadata, spec }) = present else {
        let fields = json!({"metadata": {"labels": {MADE_BY.0: MADE_BY.1}}, "spec": wanted?});
        return Some(ApiWrite::create::<ExportConfig>(key, fields));
    };
    match wanted {
        _ if metadata.is_terminating() => None,
        Some(wanted) if wanted == *spec => None,
        Some(wanted) if wanted.slice_name == spec.slice_name => {
            let patch = json!({"spec": replacing(&json!(spec), json!(wanted))});
            Some(ApiWrite::patch::<ExportConfig>(key, &metadata.resource_version, patch))
        }
        // Also on a move to another slice: only a deletion makes the hub clear the old slice's imports.
        _ => Some(ApiWrite::delete::<ExportConfig>(key, &metadata.resource_version)),
    }
}

//! The commands for `networks`.

use anyhow::ensure;
use kube::Client;
use serde_json::json;

use super::common::{Explanation, Remover, read, read_ours, warnings};
use crate::{
    api::{
        ApiWrite, Cluster, Key, View,
        views::{
            Deployment, Network,
            ovn4nfv::{CREATE_FAILED, CREATED, FINALIZER},
        },
    },
    cli::{
        live::{self, Listed},
        options,
        preflight::report::PreflightReport,
        settings::Controller,
    },
    networks::{self, Settings, plan::SWEEP},
    ovn::{Intent, NetworkCache, Ovn, Owner},
    runtime::step::Mode,
};

const MODULE: &str = "networks";
const ORIGINAL: &str = "nfn-operator";

pub async fn survey(
    client: &Client,
    controller: Option<&Controller>,
    namespace: Option<&str>,
) -> Listed<Vec<Explanation>> {
    let mut cluster = Cluster::default();
    read::<Network>(client, namespace, &mut cluster).await?;
    let warnings = warnings(client, Network::KIND, namespace).await?;
    let router =
        controller.and_then(|it| it.settings(MODULE)).map_or(networks::ROUTER.into(), |it: Settings| it.router);
    let manages = controller.is_none_or(|it| it.mode(MODULE) == Some(Mode::Manage));
    let explain = |key: &Key, network: &Network| {
        let (state, warning) = (&*network.status.state, warnings.get(&network.metadata.uid));
        let (works, summary) = match (state, warning) {
            (CREATED, _) => (Some(true), format!("is {state}")),
            ("", _) => (manages.then_some(false), "has no state yet; Postern gives it one in mode manage".into()),
            (_, Some(cause)) => (Some(false), format!("is in {state}; its last warning: {cause}")),
            (_, None) => (Some(false), format!("is in {state}; the leader's log says why")),
        };
        let mut explanation = Explanation::new::<Network>(key, works, summary);
        let verb = if state == CREATED { "has" } else { "needs" };
        let rows = networks::plan::outline(network, &router);
        explanation
            .details
            .extend(rows.into_iter().map(|(title, lines)| format!("{verb} {title}: {}", lines.join(", "))));
        explanation.details.extend(warning.filter(|_| state == CREATED).map(|it| format!("last warning: {it}")));
        explanation
    };
    Ok(cluster.networks.iter().map(|(key, network)| explain(key, network)).collect())
}

pub async fn preflight(client: &Client, report: &mut PreflightReport) -> anyhow::Result<()> {
    let mut values = json!({"mode": "manage"});
    if !live::serves(client, Network::KIND).await? {
        values["installCRD"] = true.into();
    }
    if live::named(client, Deployment::KIND, ORIGINAL).await?.is_some() {
        values["mode"] = "observe".into();
        report.notes.push(format!("{ORIGINAL} keeps Networks itself; stop it before you choose manage"));
    }
    report.notes.push(match &report.kube_ovn {
        Some(found) if found.spares_other_rows() => {
            "kube-ovn spares other programs' rows, so its database will do".into()
        }
        Some(_) => format!("kube-ovn's database will not do: {SWEEP}"),
        None => "set modules.networks.northbound to OVN's northbound database, as in tcp:[10.0.0.1]:6641".into(),
    });
    report.values["modules"]["networks"] = values;
    Ok(())
}

/// Removes rows, and then finalizers. A Network whose switch has ports keeps both, and so does one that is ovn4nfv's.
pub async fn cleanup(
    client: &Client,
    ovn: options::Ovn,
    only: Option<&Key>,
    remover: &mut Remover,
) -> anyhow::Result<()> {
    let (ovn, connection) = Ovn::<NetworkCache>::new(ovn.config(async { Ok(client.clone()) }).await?.fixed());
    tokio::spawn(connection);
    options::reach(&ovn).await?;
    let mut cluster = Cluster::default();
    let ours = read_ours::<Network>(client, only.map(|key| &*key.namespace), &mut cluster).await?;
    let mut keys = ovn.read().owners();
    keys.extend(cluster.networks.keys().cloned());
    let mut kept = Vec::new();
    for key in keys.into_iter().filter(|key| only.is_none_or(|only| only == key)) {
        let owner = Owner { key: key.clone(), uid: String::new() };
        let planned = ovn.read().converge(&owner, &Intent::Remove { unmarked: Vec::new(), force: false });
        let transaction = match planned {
            Ok(transaction) => transaction,
            Err(obstacle) => {
                kept.push(format!("{key} stays, as {obstacle}"));
                continue;
            }
        };
        let lines = transaction.describe().to_vec();
        if !remover.dry_run && !lines.is_empty() {
            ovn.commit_unlocked(transaction).await?;
        }
        lines.iter().try_for_each(|line| remover.say(line))?;
        let network = cluster.networks.get(&key).filter(|_| !lines.is_empty() || ours.contains(&key));
        let Some(Network { metadata, status, .. }) = network.map(|it| &**it) else { continue };
        let Some(finalizer) =
            ApiWrite::finalizer::<Network>(&key, &metadata.resource_version, &metadata.finalizers, FINALIZER, false)
        else {
            continue;
        };
        if lines.is_empty() && status.state == CREATED {
            kept.push(format!(
                "{key} stays, as it is {CREATED} and has no rows in this database: check --ovn-northbound, or remove \
                 its finalizer with kubectl if they are gone"
            ));
            continue;
        }
        remover.write_as(client, &finalizer, &format!("{key}: remove the finalizer")).await?;
        if !lines.is_empty() && metadata.deletion_timestamp.is_none() {
            // No controller may be there to take back that it is Created.
            remover
                .write(
                    client,
                    &ApiWrite::status_by_uid::<Network>(&key, &metadata.uid, &json!({"state": CREATE_FAILED})),
                )
                .await?;
        }
    }
    ensure!(kept.is_empty(), "{}", kept.join("; "));
    Ok(())
}

//! Starting Postern: against a database without its rows, and against one that has them all.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kube::{Client, api::ListParams, core::Request};
use lab::{Json, Kind, eventually};
use postern::runtime::PAGE;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    figures::{Figures, median, peak_mib, progress},
    northbound::{POLICY, QOS, TABLES, atoms, transaction},
    stage::Stage,
};

pub const KEYS: &[&str] = &["cold_start_ratio", "rss_mib"];
const ROUNDS: usize = 3;
const LABEL: &str = "postern.dev/gateway";
/// What Postern lists, with its label selector.
const LISTS: [(&str, &str); 14] = [
    ("/api/v1/pods", ""),
    ("/api/v1/nodes", ""),
    ("/api/v1/namespaces", ""),
    ("/apis/postern.dev/v2/vpcegressgateways", ""),
    ("/apis/postern.dev/v2/egresspools", ""),
    ("/apis/kubeovn.io/v1/vpcs", ""),
    ("/apis/kubeovn.io/v1/subnets", ""),
    ("/apis/kubeovn.io/v1/ippools", ""),
    ("/apis/k8s.cni.cncf.io/v1/network-attachment-definitions", ""),
    ("/apis/networking.k8s.io/v1/servicecidrs", ""),
    ("/apis/networking.k8s.io/v1/networkpolicies", ""),
    ("/apis/apps/v1/deployments", LABEL),
    ("/apis/apps/v1/replicasets", LABEL),
    ("/apis/policy/v1/poddisruptionbudgets", LABEL),
];

pub fn cold(figures: &mut Figures, stage: &mut Stage) -> Result<()> {
    progress("starting from cold");
    let (size, wanted) = (stage.monitor.size(), rows(stage));
    let insertion = insertion(&wanted);
    let (mut posterns, mut floors, mut peak) = (Vec::new(), Vec::new(), 0.0_f64);
    for _ in 0..ROUNDS {
        stage.postern.kill()?;
        wipe(stage)?;
        let began = Instant::now();
        let lists = LISTS.map(|(path, labels)| stage.runtime.spawn(list(stage.client.clone(), path, labels)));
        let listed: usize = stage.runtime.block_on(try_join_all(lists))?.into_iter().sum::<Result<_>>()?;
        stage.link.call(&insertion)?;
        floors.push(stage.monitor.until("the floor's rows are written", |it| it.size() == size)? - began);
        ensure!(listed > stage.ports.len(), "the floor listed only {listed} objects");

        wipe(stage)?;
        let began = Instant::now();
        stage.postern.resume()?;
        posterns.push(stage.monitor.until("all rows are written", |it| it.size() == size)? - began);
        stage.until_settled()?;
        ensure!(rows(stage) == wanted, "the rows differ from those before the start");
        peak = peak.max(peak_mib(stage.postern.pid())?);
    }
    figures.ratio("cold_start", median(posterns), median(floors));
    if figures.wants(&["rss_mib"]) {
        figures.decimal("rss_before_relist_mib", peak);
        relist(stage)?;
        figures.decimal("rss_mib", peak.max(peak_mib(stage.postern.pid())?));
    }
    Ok(())
}

/// Each row with its table, in an order that does not depend on UUIDs, and without empty columns. A port group holds its
/// ACLs themselves.
fn rows(stage: &Stage) -> Vec<(&'static str, Value)> {
    let filled = |(column, cell): &(&String, &Value)| !column.starts_with('_') && cell[1] != json!([]);
    let slim = |row: &Value| -> Value {
        row.as_object().into_iter().flatten().filter(filled).map(|(k, v)| (k, v.clone())).collect()
    };
    let acls: BTreeMap<_, _> =
        stage.database.select("ACL").iter().map(|acl| (acl["_uuid"].to_string(), slim(acl))).collect();
    let with_acls = |row: Value| {
        let mut held: Vec<Value> = atoms(&row["acls"]).iter().map(|uuid| acls[&uuid.to_string()].clone()).collect();
        held.sort_by_cached_key(Value::to_string);
        let mut row = slim(&row);
        if !held.is_empty() {
            row["acls"] = held.into();
        }
        row
    };
    let of = |table| stage.database.select(table).into_iter().map(move |row| (table, with_acls(row)));
    let mut rows: Vec<(_, Value)> = TABLES.into_iter().flat_map(of).collect();
    rows.sort_by_cached_key(|(table, row)| (*table, row.to_string()));
    rows
}

fn insertion(rows: &[(&str, Value)]) -> String {
    let (mut inserts, mut references) = (Vec::new(), BTreeMap::<&str, Vec<Value>>::new());
    let mut insert = |table: &str, row: &Value| {
        let name = format!("r{}", inserts.len());
        inserts.push(json!({"op": "insert", "table": table, "uuid-name": name, "row": row}));
        json!(["named-uuid", name])
    };
    for (table, row) in rows {
        let mut row = row.clone();
        if let Some(acls) = row.get_mut("acls") {
            *acls = json!(["set", acls.items().iter().map(|acl| insert("ACL", acl)).collect::<Vec<_>>()]);
        }
        references.entry(table).or_default().push(insert(table, &row));
    }
    transaction(inserts.into_iter().chain(attach(&references)))
}

/// Sets the router's policies and the switch's rules.
fn attach(references: &BTreeMap<&str, Vec<Value>>) -> [Value; 2] {
    [("Logical_Router", "policies", POLICY), ("Logical_Switch", "qos_rules", QOS)].map(|(parent, column, table)| {
        let rows = references.get(table).cloned().unwrap_or_default();
        json!({"op": "update", "table": parent, "where": [], "row": {column: ["set", rows]}})
    })
}

pub fn wipe(stage: &mut Stage) -> Result<()> {
    let deletes = TABLES.map(|table| json!({"op": "delete", "table": table, "where": []}));
    stage.link.call(&transaction(attach(&BTreeMap::new()).into_iter().chain(deletes)))?;
    stage.monitor.until("the rows are gone", |monitor| monitor.size() == (0, 0)).map(drop)
}

/// Counts the objects of a list, and decodes none.
async fn list(client: Client, path: &str, labels: &str) -> Result<usize> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Value,
        items: Vec<IgnoredAny>,
    }
    let (mut params, mut count) = (ListParams::default().labels(labels).limit(PAGE), 0);
    loop {
        let page: Page = client.request(Request::new(path).list(&params)?).await?;
        count += page.items.len();
        match page.metadata["continue"].text() {
            "" => return Ok(count),
            token => params = params.continue_token(token),
        }
    }
}

/// A restarted API server cannot resume a watch from before its start, so Postern lists everything again.
pub fn relist(stage: &mut Stage) -> Result<()> {
    progress("restarting the API server, to force a relist");
    stage.sandbox.server.stop();
    stage.sandbox.server.resume()?;
    let pages = stage.ports.len() / usize::try_from(PAGE)?;
    eventually("Postern has listed the pods again", || {
        thread::sleep(Duration::from_secs(1));
        let served = stage.sandbox.server.pages_served("pods")?;
        ensure!(served > pages, "the API server has served {served} of {pages} pages");
        Ok(())
    })?;
    stage.prove_at_work()
}

pub fn warm(figures: &mut Figures, stage: &mut Stage) -> Result<()> {
    progress("restarting Postern, and leaving it idle for a minute");
    stage.until_settled()?;
    stage.postern.kill()?;
    let (before, rows_before) = (versions(stage)?, stage.monitor.writes);
    stage.postern.resume()?;
    eventually("Postern has looked at every gateway", || {
        ensure!(stage.postern.metric("postern_reconciles_total")? >= u64::try_from(stage.gateways)?);
        Ok(())
    })?;
    thread::sleep(Duration::from_mins(1));
    stage.monitor.catch_up();
    let after = versions(stage)?;
    let changed = after.iter().filter(|(uid, version)| before.get(*uid) != Some(version)).count();
    let deleted = before.keys().filter(|uid| !after.contains_key(*uid)).count();
    let seen = u64::try_from(changed + deleted + stage.monitor.writes - rows_before)?;
    // A write that changes nothing leaves no trace on a server, so Postern's own count matters too.
    let sent = stage.postern.metric("postern_writes_total")?;
    stage.prove_at_work()?;
    figures.set("restart_writes_seen", seen);
    figures.set("restart_writes_sent", sent);
    figures.set("restart_writes", seen.max(sent));
    Ok(())
}

/// The resource version of each object that Postern writes to, by UID.
fn versions(stage: &Stage) -> Result<BTreeMap<String, String>> {
    let budget = Kind("policy/v1", "poddisruptionbudgets");
    let mut versions = BTreeMap::new();
    for (kind, labels) in [(Kind::GATEWAY, ""), (Kind::DEPLOYMENT, LABEL), (budget, LABEL), (Kind::POD, LABEL)] {
        for object in stage.sandbox.api.list(kind, "", labels)? {
            let [uid, version] = ["uid", "resourceVersion"].map(|field| object["metadata"][field].text().to_owned());
            versions.insert(uid, version);
        }
    }
    Ok(versions)
}

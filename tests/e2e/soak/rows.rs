//! Whether OVN has just the rows that the cluster calls for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use lab::{Gateway, Json, Kind, Lab, RELEASE_NAMESPACE, eventually};
use serde_json::Value;

use crate::resilience::controller;

const TABLES: [&str; 6] = ["ACL", "Address_Set", "BFD", "Logical_Router_Policy", "Port_Group", "QoS"];

/// A set of one is written bare.
fn members(set: &Value) -> impl Iterator<Item = String> {
    set.as_array().map_or(std::slice::from_ref(set), Vec::as_slice).iter().map(|it| it.text().to_owned())
}

/// Judges ports, next hops and sessions by the pods alone, with none of Postern's code.
pub fn match_the_cluster(lab: &Lab, gateways: &[Gateway]) -> Result<()> {
    let ports = lab.rows("Logical_Switch_Port")?;
    // Groups also hold the router's ports, for the ACLs on them.
    let routers: BTreeSet<_> = ports.iter().filter(|it| it["type"] == "router").map(|it| it["_uuid"].text()).collect();
    let names: BTreeMap<_, _> = ports.iter().map(|port| (port["_uuid"].text(), port["name"].text())).collect();
    for gateway @ Gateway { namespace, name, .. } in gateways {
        let (replicas, sources) = (gateway.pods()?, lab.api().list(Kind::POD, namespace, &format!("exit={name}"))?);
        let port = |pod: &Value| format!("{}.{}", pod.name(), pod["metadata"]["namespace"].text());
        let wanted: BTreeSet<_> = sources.iter().chain(&replicas).map(port).collect();
        let groups = gateway.rows("Port_Group")?;
        let grouped = groups.iter().flat_map(|group| members(&group["ports"])).filter(|id| !routers.contains(&**id));
        let grouped: BTreeSet<_> = grouped.map(|id| names.get(&*id).copied().unwrap_or_default().to_owned()).collect();
        ensure!(grouped == wanted, "the groups of {name} hold {grouped:?}, and not {wanted:?}");

        let addresses = replicas.iter().flat_map(|pod| pod["status"]["podIPs"].items());
        let addresses: BTreeSet<String> = addresses.map(|it| it["ip"].text().into()).collect();
        let policies = gateway.rows("Logical_Router_Policy")?;
        let hops: BTreeSet<_> = policies.iter().flat_map(|policy| members(&policy["nexthops"])).collect();
        let sessions = gateway.rows("BFD")?;
        let peers: BTreeSet<String> = sessions.iter().map(|it| it["dst_ip"].text().into()).collect();
        ensure!(
            hops == addresses && peers == addresses,
            "{name} has {addresses:?}, the hops {hops:?} and the sessions {peers:?}"
        );
        ensure!(sessions.iter().all(|it| it["status"] == "up"), "the sessions of {name} are {sessions:?}");
    }
    Ok(())
}

/// Postern's rows. A row's version changes with any write to it.
fn contents(lab: &Lab) -> Result<BTreeSet<String>> {
    let rows = TABLES.iter().map(|table| lab.rows(table)).collect::<Result<Vec<_>>>()?.concat();
    Ok(rows.iter().filter(|row| row["external_ids"]["vendor"] == "postern").map(Value::to_string).collect())
}

/// A controller that has seen none of the history must find nothing to change.
pub fn match_a_new_controllers(lab: &Lab, gateways: &[Gateway]) -> Result<()> {
    let (before, former) = (contents(lab)?, controller::leader(lab, "")?);
    lab.kubectl(&["delete", "pods", "--selector", lab::CONTROLLERS, "--namespace", RELEASE_NAMESPACE])?;
    lab.until_rolled_out()?;
    let leader = controller::leader(lab, &former)?;
    eventually("it has looked at every gateway", || {
        let count = controller::metric(lab, &leader, "postern_reconciles_total")?;
        ensure!(count >= f64::from(u32::try_from(gateways.len())?), "it has looked at {count}");
        Ok(())
    })?;
    lab.settle()?;
    assert_eq!(contents(lab)?, before);
    println!("a new controller left all {} rows as they were", before.len());
    Ok(())
}

pub fn are_gone(lab: &Lab) -> Result<()> {
    eventually("no row is left", || {
        let left = contents(lab)?;
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
}

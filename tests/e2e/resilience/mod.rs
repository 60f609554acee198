//! Traffic holds through faults of the control plane. Every case ends in [`Scene::finish`].

mod control_plane;
pub mod controller;
pub mod operations;
mod outages;
mod ovn;
mod raft;
mod upgrade;

use anyhow::{Result, ensure};
use lab::{Connection, Gateway, Json, Kind, Lab, Leaks, Net, OUTSIDE_V4, Pod, Scope, Undo, eventually};
use serde_json::Value;

use crate::egress::{spec, until_carried};
use crate::turn;

const TABLES: [&str; 6] = ["Logical_Router_Policy", "Address_Set", "Port_Group", "BFD", "ACL", "QoS"];

/// A gateway with a connection open through it, a pod that it does not select yet, and rows of someone else.
struct Scene {
    lab: Lab,
    gateway: Gateway,
    client: Pod,
    spare: Pod,
    /// The client's network, which needs no API server to find.
    net: Net,
    connection: Connection,
    leaks: Leaks,
    ours: Vec<String>,
    theirs: Vec<String>,
    _foreign: Undo,
    scope: Scope,
}

impl Scene {
    fn new(name: &str) -> Result<Self> {
        let lab = turn::lab()?;
        let scope = lab.scope(name)?;
        scope.pod("spare").create()?;
        let gateway = scope.gateway("exit", &spec("replicas: 2"))?;
        let (client, spare) = (scope.pod("client").label("exit", "gateway").start()?, scope.running("spare")?);
        gateway.ready()?;
        lab.settle()?;
        until_carried(&client, &gateway, OUTSIDE_V4)?;
        let foreign = add_foreign_rows(&lab, &gateway)?;
        let net = client.net()?;
        let (connection, leaks) = (net.connect(OUTSIDE_V4)?, client.leaks()?);
        until_earlier_tests_are_gone(&lab)?;
        let [ours, theirs] = rows(&lab)?;
        Ok(Self { lab, gateway, client, spare, net, connection, leaks, ours, theirs, _foreign: foreign, scope })
    }

    /// The open connection and a new one both leave by the gateway.
    fn holds(&mut self) -> Result<()> {
        let (old, new) = (self.connection.seen_as()?, self.net.seen_as(OUTSIDE_V4)?);
        ensure!(old == new && new != self.client.node.v4(), "the connections are seen as {old} and {new}");
        Ok(())
    }

    /// Proves that some controller is at work, and leaves the rows as they were.
    fn is_reconciled(&self) -> Result<()> {
        self.spare.label("exit", Some("gateway"))?;
        until_carried(&self.spare, &self.gateway, OUTSIDE_V4)?;
        self.spare.label("exit", None)?;
        self.spare.until_seen_as_node(OUTSIDE_V4)
    }

    fn until_rows_are_as_at_first(&self) -> Result<()> {
        eventually("the rows are exactly the wanted ones", || {
            let [ours, theirs] = rows(&self.lab)?;
            ensure!(ours == self.ours, "they are {ours:#?}, and were {:#?}", self.ours);
            ensure!(theirs == self.theirs, "other people's are {theirs:#?}, and were {:#?}", self.theirs);
            Ok(())
        })
    }

    fn finish(mut self) -> Result<()> {
        self.holds()?;
        self.is_reconciled()?;
        self.until_rows_are_as_at_first()?;
        self.holds()?;
        ensure!(self.leaks.packets()? == 0, "packets left by a node");
        Ok(())
    }

    /// A second gateway, with rows, for a test to delete.
    fn doomed(&self, name: &str) -> Result<Gateway> {
        let rest = "replicas: 0, whenUnavailable: DropFromCreation, sources: [{cidrs: [10.255.0.0/24]}]";
        let gateway = self.scope.gateway(name, &format!("{{external: {{subnet: external}}, {rest}}}"))?;
        gateway.ready()?;
        ensure!(!gateway.rows("Logical_Router_Policy")?.is_empty());
        Ok(gateway)
    }
}

/// Their network policies and virtual machines have rows, which go only with the namespace.
fn until_earlier_tests_are_gone(lab: &Lab) -> Result<()> {
    eventually("no namespace is terminating", || {
        for namespace in lab.api().list(Kind::NAMESPACE, "", "")? {
            ensure!(namespace["status"]["phase"] == "Active", "{} is {}", namespace.name(), namespace["status"]);
        }
        Ok(())
    })
}

/// Rows as kube-ovn writes them for a gateway of its own with the same name as ours.
fn add_foreign_rows(lab: &Lab, gateway: &Gateway) -> Result<Undo> {
    let ids = format!("external_ids={{vendor=kube-ovn,vpc-egress-gateway=\"{}/exit\"}}", gateway.namespace);
    let create = format!(
        "create Address_Set name=theirs addresses=\"10.254.0.1\" {ids} -- --id=@p create Logical_Router_Policy \
         priority=29050 match=\"ip4.src==$theirs\" action=drop {ids} -- add Logical_Router ovn-cluster policies @p"
    );
    lab.nbctl(&create.split_whitespace().collect::<Vec<_>>())?;
    let (lab, remove) = (lab.clone(), "lr-policy-del ovn-cluster 29050 -- destroy Address_Set theirs");
    Ok(Undo::new(move || lab.nbctl(&remove.split(' ').collect::<Vec<_>>()).map(drop)))
}

/// Our rows by their content, and other people's by their UUID too.
fn rows(lab: &Lab) -> Result<[Vec<String>; 2]> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for table in TABLES {
        // kube-ovn makes such sets for each Vpc, and leaves them behind when that is deleted.
        let rows = lab.rows(table)?.into_iter().filter(|row| row["external_ids"]["isU2OOverlayCIDRs"].is_null());
        for mut row in rows {
            let is_ours = row["external_ids"]["vendor"].text() == "postern";
            // A port group's ACLs are compared in their own table.
            for column in ["_version", "status"].into_iter().chain(["_uuid", "acls"].into_iter().filter(|_| is_ours)) {
                row[column] = Value::Null;
            }
            if is_ours { &mut ours } else { &mut theirs }.push(row.to_string());
        }
    }
    ours.sort();
    theirs.sort();
    Ok([ours, theirs])
}

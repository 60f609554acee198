//! A model OVN: the northbound database with kube-ovn's rows, ovn-northd, the chassis, and where a packet goes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ovsdb::{Error, Replica, Uuid};
use postern::{
    api::Key,
    ovn::{Cache, Candidate, Northbound, OvnView, Packet, Rows},
    runtime::step::Time,
};
use serde_json::{Value, json};

use crate::database::{Changed, Database, Recorded, text};

pub const ROUTER: &str = "ovn-cluster";
const BFD_PORT: &str = "bfd";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// No policy of ours took it.
    Node,
    Dropped,
    /// Sent to one of these next hops, each given by the last byte of its address.
    Via(Vec<u8>),
}

/// One node's ovn-controller. It installs the same changes as every other, in the same order, at its own pace.
#[derive(Default)]
pub struct Chassis {
    pub is_dead: bool,
    pub delay: Duration,
    /// The value of `nb_cfg` that it has reached.
    pub installed: i64,
    /// Values of `sb_cfg`, each with when it appeared.
    backlog: VecDeque<(Time, i64)>,
}

#[derive(Default)]
pub struct Ovn {
    pub(crate) database: Database,
    /// What each transaction changed, for monitors.
    pub(crate) updates: Vec<Vec<Changed>>,
    /// The database's contents, in the form of the controller's own cache.
    pub northbound: Northbound,
    pub rows: BTreeMap<Key, Rows>,
    /// The addresses that answer BFD.
    pub answering: BTreeSet<IpAddr>,
    /// The BFD rows that say `down` whoever answers.
    stuck: BTreeSet<Uuid>,
    pub is_northd_down: bool,
    pub chassis: [Chassis; 3],
}

fn named(name: &str) -> Value {
    json!([["name", "==", name]])
}

impl Ovn {
    /// The router with its normal exit and its BFD port, and the switches `ovn-default` and `batch`.
    pub fn new() -> Self {
        let mut ovn = Self::default();
        let exit = json!({"priority": 29000, "match": "ip4.dst == 100.64.0.0/16", "action": "allow"});
        ovn.edit(json!([
            {"op": "insert", "table": "NB_Global", "row": {}},
            {"op": "insert", "table": "Logical_Router_Policy", "uuid-name": "exit", "row": exit},
            {"op": "insert", "table": "Logical_Router", "row": {"name": ROUTER, "policies": ["named-uuid", "exit"]}},
        ]));
        ovn.add_switch("ovn-default", "10.16.0.1/16");
        ovn.add_switch("batch", "10.17.0.1/24");
        ovn.set_bfd_port(Some(""));
        ovn
    }

    pub fn history(&self) -> &[Recorded] {
        &self.database.history
    }

    pub fn transact(&mut self, operations: Vec<Value>) -> Result<(), Error> {
        let changed = self.database.transact(operations)?;
        for Changed { table, uuid, change, .. } in &changed {
            self.northbound.apply(table, *uuid, change.clone());
        }
        self.updates.push(changed);
        let affected = self.northbound.take_changes();
        for owner in affected.owners.iter().chain(affected.members.keys()) {
            self.rows.remove(owner);
            self.rows.extend(self.northbound.rows(owner).map(|rows| (owner.clone(), rows)));
        }
        Ok(())
    }

    /// A transaction of kube-ovn's, of OVN's own, or by hand.
    pub fn edit(&mut self, operations: Value) {
        let Value::Array(operations) = operations else { panic!("{operations} is no list") };
        self.transact(operations).unwrap();
    }

    pub fn add_switch(&mut self, name: &str, gateway: &str) {
        let port = format!("{ROUTER}-{name}");
        let peer = json!({"name": format!("{name}-{ROUTER}"), "type": "router", "addresses": "router", "options": ["map", [["router-port", port]]]});
        self.edit(json!([
            {"op": "insert", "table": "Logical_Switch_Port", "uuid-name": "peer", "row": peer},
            {"op": "insert", "table": "Logical_Switch", "row": {"name": name, "ports": ["named-uuid", "peer"]}},
            {"op": "insert", "table": "Logical_Router_Port", "uuid-name": "port", "row": {"name": port, "mac": "02:00:00:00:00:01", "networks": gateway}},
            {"op": "mutate", "table": "Logical_Router", "where": named(ROUTER), "mutations": [["ports", "insert", ["named-uuid", "port"]]]},
        ]));
    }

    /// Puts the BFD port on a chassis, or removes it.
    pub fn set_bfd_port(&mut self, chassis: Option<&str>) {
        let mut operations = self.removal("Logical_Router", "Logical_Router_Port", BFD_PORT);
        if let Some(chassis) = chassis {
            let status = json!(["map", Vec::from_iter((!chassis.is_empty()).then_some(["hosting-chassis", chassis]))]);
            let port = json!({"name": BFD_PORT, "mac": "02:00:00:00:00:02", "networks": "10.255.255.255/32", "status": status});
            operations.extend([
                json!({"op": "insert", "table": "Logical_Router_Port", "uuid-name": "port", "row": port}),
                json!({"op": "mutate", "table": "Logical_Router", "where": named(ROUTER), "mutations": [["ports", "insert", ["named-uuid", "port"]]]}),
            ]);
        }
        self.edit(operations.into());
    }

    /// Makes a switch port, in place of any of that name. `pod` is whom kube-ovn made it for.
    pub fn add_port(&mut self, name: &str, switch: &str, address: &str, pod: Option<&str>) {
        let ids = json!(["map", Vec::from_iter(pod.map(|pod| ["pod", pod]))]);
        let port = json!({"name": name, "addresses": format!("02:00:00:00:00:03 {address}"), "external_ids": ids});
        let mut operations = self.removal("Logical_Switch", "Logical_Switch_Port", name);
        operations.extend([
            json!({"op": "insert", "table": "Logical_Switch_Port", "uuid-name": "port", "row": port}),
            json!({"op": "mutate", "table": "Logical_Switch", "where": named(switch), "mutations": [["ports", "insert", ["named-uuid", "port"]]]}),
        ]);
        self.edit(operations.into());
    }

    pub fn remove_port(&mut self, name: &str) {
        self.edit(self.removal("Logical_Switch", "Logical_Switch_Port", name).into());
    }

    fn removal(&self, parents: &str, ports: &str, name: &str) -> Vec<Value> {
        let remove = |(uuid, _)| json!({"op": "mutate", "table": parents, "where": [], "mutations": [["ports", "delete", ["uuid", uuid]]]});
        self.database.rows(ports).filter(|(_, row)| text(row, "name") == name).map(remove).collect()
    }

    /// Lets ovn-northd and the chassis catch up. Returns when a chassis will next have done so.
    pub(crate) fn advance(&mut self, now: Time) -> Option<Time> {
        let sequence = self.northbound.sequence().unwrap();
        for chassis in &mut self.chassis {
            if sequence.requested > sequence.southbound && !self.is_northd_down {
                chassis.backlog.push_back((now, sequence.requested));
            }
            while !chassis.is_dead && chassis.backlog.front().is_some_and(|(since, _)| now >= *since + chassis.delay) {
                chassis.installed = chassis.backlog.pop_front().unwrap().1;
            }
        }
        let everywhere = self.chassis.iter().map(|chassis| chassis.installed).min().unwrap();
        let mut operations = Vec::new();
        if (sequence.southbound, sequence.chassis) != (sequence.requested, everywhere) {
            let row = json!({"sb_cfg": sequence.requested, "hv_cfg": everywhere});
            operations.push(json!({"op": "update", "table": "NB_Global", "where": [], "row": row}));
        }
        for (uuid, session) in self.database.rows("BFD") {
            let answers = self.answering.contains(&text(session, "dst_ip").parse().unwrap());
            let status = if answers && !self.stuck.contains(&uuid) { "up" } else { "down" };
            if text(session, "status") != status {
                operations.push(json!({"op": "update", "table": "BFD", "where": [["_uuid", "==", ["uuid", uuid]]], "row": {"status": status}}));
            }
        }
        if !operations.is_empty() && !self.is_northd_down {
            self.edit(operations.into());
        }
        self.chassis.iter().filter(|it| !it.is_dead).filter_map(|it| Some(it.backlog.front()?.0 + it.delay)).min()
    }

    /// Resets the rows of these peers' sessions behind ovn-controller's back, as ovn-northd can.
    pub fn leave_sessions_down(&mut self, peers: &[&str]) {
        let rows = self.database.rows("BFD").filter(|(_, row)| peers.contains(&text(row, "dst_ip")));
        self.stuck.extend(rows.map(|(uuid, _)| uuid));
    }

    /// It is ovn-northd that takes a next hop out, so this is the status that it last wrote.
    pub fn is_session_up(&self, peer: IpAddr) -> bool {
        self.northbound.is_session_up(BFD_PORT, peer)
    }

    /// The policies that match a TCP packet from a pod on `node2`, highest first.
    pub fn matching(&self, port: &str, subnet: &str, source: IpAddr, destination: SocketAddr) -> Vec<Candidate<'_>> {
        let inport = &format!("{ROUTER}-{subnet}");
        let mut all =
            Packet { source, port, node_group: Some("node.node2"), router: ROUTER, inport }.candidates(&self.rows);
        all.retain(|candidate| candidate.destinations.iter().any(|network| network.contains(&destination.ip())));
        all.retain(|candidate| candidate.ports().contains(agent::Protocol::Tcp, destination.port()));
        all
    }

    /// What becomes of a packet that `matching` match, and by which of them.
    pub fn fate<'a>(&self, matching: &[Candidate<'a>]) -> (Fate, Option<Candidate<'a>>) {
        let is_usable = |owner, hop| self.is_session_up(hop) || self.rows[owner].bfd.iter().all(|it| it.dst_ip != hop);
        match matching.iter().find_map(|it| Some((it.usable_hops(|hop| is_usable(it.owner, hop))?, *it))) {
            None => (Fate::Node, None),
            Some((hops, by)) if hops.is_empty() => (Fate::Dropped, Some(by)),
            Some((hops, by)) => (Fate::Via(hops.into_iter().map(postern::ovn::last_byte).collect()), Some(by)),
        }
    }
}

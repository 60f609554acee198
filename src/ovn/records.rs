//! Rows of the tables that we write, exactly as the database has them, so that any edit shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::{
    labels::Labels,
    record::{Record, columns},
};
use ovsdb::{Atom, Uuid};

/// A row that is a name and a set of members.
pub(super) trait Collection: Record {
    type Member: Ord;
    const MEMBERS: &'static str;

    fn new(name: &str, labels: Labels) -> Self;
    fn members(&self) -> &BTreeSet<Self::Member>;
    fn atom(member: &Self::Member) -> Atom;
}

#[derive(Debug, Default)]
pub(super) struct AddressSet {
    pub name: String,
    pub addresses: BTreeSet<String>,
    labels: Labels,
}

impl AddressSet {
    /// OVN cannot parse a network with host bits, and writes a single address without a length.
    pub fn spell(network: &IpNet) -> String {
        if network.prefix_len() == network.max_prefix_len() {
            network.addr().to_string()
        } else {
            network.trunc().to_string()
        }
    }

    pub fn networks(&self) -> BTreeSet<IpNet> {
        let parse = |text: &String| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok();
        self.addresses.iter().filter_map(parse).collect()
    }
}

impl Record for AddressSet {
    const TABLE: &'static str = "Address_Set";

    columns! {
        set { "name": name, "external_ids": labels }
        watched { "addresses": addresses }
    }

    fn key(&self) -> Option<String> {
        Some(self.name.clone())
    }

    /// Single addresses are mostly pods', and many. Networks decide what an ACL does to traffic that leaves.
    fn shed(&mut self) -> bool {
        let (count, is_kept) = (self.addresses.len(), !self.labels.is_of_network_policy());
        self.addresses.retain(|address| is_kept && address.contains('/'));
        self.addresses.len() < count
    }
}

impl Collection for AddressSet {
    type Member = String;
    const MEMBERS: &'static str = "addresses";

    fn new(name: &str, labels: Labels) -> Self {
        Self { name: name.to_owned(), labels, ..Self::default() }
    }

    fn members(&self) -> &BTreeSet<String> {
        &self.addresses
    }

    fn atom(member: &String) -> Atom {
        member.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct PortGroup {
    pub name: String,
    pub ports: BTreeSet<Uuid>,
    pub acls: BTreeSet<Uuid>,
    labels: Labels,
}

impl Record for PortGroup {
    const TABLE: &'static str = "Port_Group";

    columns! {
        set { "name": name, "acls": acls, "external_ids": labels }
        watched { "ports": ports }
    }

    fn key(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn shed(&mut self) -> bool {
        self.labels.is_of_network_policy() && !std::mem::take(&mut self.ports).is_empty()
    }
}

impl Collection for PortGroup {
    type Member = Uuid;
    const MEMBERS: &'static str = "ports";

    fn new(name: &str, labels: Labels) -> Self {
        Self { name: name.to_owned(), labels, ..Self::default() }
    }

    fn members(&self) -> &BTreeSet<Uuid> {
        &self.ports
    }

    fn atom(member: &Uuid) -> Atom {
        Atom::Uuid(*member)
    }
}

#[derive(Debug, Default)]
pub(super) struct BfdSession {
    pub logical_port: String,
    pub dst_ip: String,
    pub min_rx: Option<i64>,
    pub min_tx: Option<i64>,
    pub detect_mult: Option<i64>,
    pub options: BTreeMap<String, String>,
    pub labels: Labels,
    /// OVN's to write.
    pub status: Option<String>,
}

impl BfdSession {
    /// OVN forwards on `init` too, which every session passes through when its port moves to another chassis.
    pub fn is_up(&self) -> bool {
        matches!(self.status.as_deref(), Some("up" | "init"))
    }

    pub fn key_of(logical_port: &str, dst_ip: impl std::fmt::Display) -> String {
        format!("{dst_ip} on {logical_port}")
    }
}

impl Record for BfdSession {
    const TABLE: &'static str = "BFD";

    columns! {
        set {
            "logical_port": logical_port, "dst_ip": dst_ip, "min_rx": min_rx, "min_tx": min_tx,
            "detect_mult": detect_mult, "options": options, "external_ids": labels,
        }
        watched { "status": status }
    }

    fn key(&self) -> Option<String> {
        Some(Self::key_of(&self.logical_port, &self.dst_ip))
    }
}

#[derive(Debug, Default)]
pub(super) struct RouterPolicy {
    pub priority: u16,
    pub expression: String,
    pub action: String,
    pub nexthop: Option<String>,
    pub nexthops: BTreeSet<String>,
    pub bfd_sessions: BTreeSet<Uuid>,
    pub options: BTreeMap<String, String>,
    pub labels: Labels,
    pub chain: Option<String>,
    pub jump_chain: Option<String>,
}

impl RouterPolicy {
    /// Columns that only newer schemas have.
    pub const OPTIONAL_COLUMNS: [&'static str; 2] = ["chain", "jump_chain"];
}

impl Record for RouterPolicy {
    const TABLE: &'static str = "Logical_Router_Policy";

    columns! {
        set {
            "priority": priority, "match": expression, "action": action, "nexthop": nexthop, "nexthops": nexthops,
            "bfd_sessions": bfd_sessions, "options": options, "external_ids": labels,
        }
        unwatched { "chain": chain, "jump_chain": jump_chain }
    }
}

#[derive(Debug, Default)]
pub(super) struct AclRule {
    pub direction: String,
    pub tier: i64,
    pub priority: u16,
    pub expression: String,
    pub action: String,
    pub label: i64,
    pub options: BTreeMap<String, String>,
    pub labels: Labels,
}

impl AclRule {
    pub fn drops(&self) -> bool {
        matches!(self.action.as_str(), "drop" | "reject")
    }

    pub fn is_after_balancing(&self) -> bool {
        self.options.get("apply-after-lb").is_some_and(|value| value == "true")
    }
}

impl Record for AclRule {
    const TABLE: &'static str = "ACL";

    columns! {
        set {
            "direction": direction, "tier": tier, "priority": priority, "match": expression, "action": action,
            "label": label, "options": options, "external_ids": labels,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct QosRule {
    pub direction: String,
    pub priority: u16,
    pub expression: String,
    pub action: BTreeMap<String, i64>,
    pub bandwidth: BTreeMap<String, i64>,
    pub labels: Labels,
}

impl Record for QosRule {
    const TABLE: &'static str = "QoS";

    columns! {
        set {
            "direction": direction, "priority": priority, "match": expression, "action": action,
            "bandwidth": bandwidth, "external_ids": labels,
        }
    }
}

//! Rows of the four tables that we write, exactly as the database has them, so that any edit shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::{Owner, OwnerKey};
use crate::ovsdb::{Atom, Condition, Datum, Row, Uuid};

pub(super) const VENDOR: (&str, &str) = ("vendor", "postern");
/// kube-ovn's sweep of a custom VPC spares policies that have this key.
const GATEWAY: &str = "vpc-egress-gateway";
/// A row of a Network has this key in its place, so neither kind of owner can take the other's rows for its own.
pub(super) const NETWORK: &str = "postern.dev/network";
const UID: &str = "postern.dev/uid";
const POLICY_NAME: &str = "postern.dev/policy";

/// The `external_ids` column.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Labels(pub BTreeMap<String, String>);

impl Labels {
    pub fn of(owner: &Owner) -> Self {
        Self::default().marked(GATEWAY, owner)
    }

    /// These labels and an owner's marks. `kind` is the key that names the owner.
    pub fn marked(mut self, kind: &str, owner: &Owner) -> Self {
        let name = owner.key.to_string();
        let pairs = [VENDOR, (kind, &name), (UID, &owner.uid)];
        self.0.extend(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));
        self
    }

    pub fn of_policy(owner: &Owner, name: &str) -> Self {
        let mut labels = Self::of(owner);
        labels.0.insert(POLICY_NAME.to_owned(), name.to_owned());
        labels
    }

    /// Selects the rows whose [`Labels::owner`] is `key`.
    pub fn owned_by(key: &OwnerKey) -> Condition {
        Condition::includes("external_ids", Datum::map([VENDOR, (GATEWAY, &key.to_string())]))
    }

    pub fn owner(&self) -> Option<OwnerKey> {
        self.owner_of(GATEWAY)
    }

    pub fn owner_of(&self, kind: &str) -> Option<OwnerKey> {
        self.0.get(VENDOR.0).filter(|vendor| *vendor == VENDOR.1)?;
        let (namespace, name) = self.0.get(kind)?.split_once('/')?;
        Some(OwnerKey { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    pub fn uid(&self) -> &str {
        self.0.get(UID).map_or("", String::as_str)
    }

    pub fn policy_name(&self) -> &str {
        self.0.get(POLICY_NAME).map_or("", String::as_str)
    }
}

/// A row of a table that holds rows of ours.
pub(super) trait Record: Default {
    const TABLE: &'static str;
    /// The columns to watch.
    const COLUMNS: &'static [&'static str];
    /// The label that names the owner.
    const OWNER: &'static str = GATEWAY;

    /// Takes in the difference in one column. A new row is a difference from the default.
    fn patch(&mut self, column: &str, difference: Datum);

    fn labels(&self) -> &Labels;

    fn owner(&self) -> Option<OwnerKey> {
        self.labels().owner_of(Self::OWNER)
    }

    /// Whether the row is needed whole even though it is foreign.
    fn is_adoptable(&self) -> bool {
        false
    }

    /// The columns that we set outright. Members are not among them: those change by mutation.
    fn columns(&self) -> Row;

    /// What the table's unique index holds for this row.
    fn key(&self) -> Option<String> {
        None
    }

    /// Forgets what is of no use in a foreign row, and says whether there was any.
    fn shed(&mut self) -> bool {
        false
    }
}

pub(super) fn toggle<T: Ord>(set: &mut BTreeSet<T>, difference: impl Iterator<Item = T>) {
    for member in difference {
        if !set.remove(&member) {
            set.insert(member);
        }
    }
}

pub(super) fn patch_map(map: &mut BTreeMap<String, String>, difference: Datum) {
    for (key, value) in difference.string_pairs() {
        if map.remove(&key).as_ref() != Some(&value) {
            map.insert(key, value);
        }
    }
}

pub(super) fn row<const N: usize>(columns: [(&'static str, Datum); N]) -> Row {
    columns.into_iter().map(|(column, value)| (column.into(), value)).collect()
}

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
    const COLUMNS: &'static [&'static str] = &["name", "addresses", "external_ids"];

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "name" => self.name = difference.string().unwrap_or_default(),
            "addresses" => toggle(&mut self.addresses, difference.strings()),
            "external_ids" => patch_map(&mut self.labels.0, difference),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn columns(&self) -> Row {
        row([("name", Datum::one(&self.name)), ("external_ids", Datum::map(&self.labels.0))])
    }

    fn key(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn shed(&mut self) -> bool {
        !std::mem::take(&mut self.addresses).is_empty()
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
    acls: BTreeSet<Uuid>,
    labels: Labels,
}

impl Record for PortGroup {
    const TABLE: &'static str = "Port_Group";
    const COLUMNS: &'static [&'static str] = &["name", "ports", "acls", "external_ids"];

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "name" => self.name = difference.string().unwrap_or_default(),
            "ports" => toggle(&mut self.ports, difference.uuids()),
            "acls" => toggle(&mut self.acls, difference.uuids()),
            "external_ids" => patch_map(&mut self.labels.0, difference),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn columns(&self) -> Row {
        row([
            ("name", Datum::one(&self.name)),
            ("acls", Datum::set(self.acls.iter().copied())),
            ("external_ids", Datum::map(&self.labels.0)),
        ])
    }

    fn key(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn shed(&mut self) -> bool {
        !std::mem::take(&mut self.ports).is_empty()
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
    /// From the `status` column, which is OVN's to write.
    pub up: bool,
}

impl BfdSession {
    pub fn key_of(logical_port: &str, dst_ip: impl std::fmt::Display) -> String {
        format!("{dst_ip} on {logical_port}")
    }
}

impl Record for BfdSession {
    const TABLE: &'static str = "BFD";
    const COLUMNS: &'static [&'static str] =
        &["logical_port", "dst_ip", "min_rx", "min_tx", "detect_mult", "options", "external_ids", "status"];

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "logical_port" => self.logical_port = difference.string().unwrap_or_default(),
            "dst_ip" => self.dst_ip = difference.string().unwrap_or_default(),
            "min_rx" => self.min_rx = difference.integer(),
            "min_tx" => self.min_tx = difference.integer(),
            "detect_mult" => self.detect_mult = difference.integer(),
            "options" => patch_map(&mut self.options, difference),
            "external_ids" => patch_map(&mut self.labels.0, difference),
            "status" => self.up = difference.string().as_deref() == Some("up"),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn columns(&self) -> Row {
        row([
            ("logical_port", Datum::one(&self.logical_port)),
            ("dst_ip", Datum::one(&self.dst_ip)),
            ("min_rx", Datum::set(self.min_rx)),
            ("min_tx", Datum::set(self.min_tx)),
            ("detect_mult", Datum::set(self.detect_mult)),
            ("options", Datum::map(&self.options)),
            ("external_ids", Datum::map(&self.labels.0)),
        ])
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
    const COLUMNS: &'static [&'static str] =
        &["priority", "match", "action", "nexthop", "nexthops", "bfd_sessions", "options", "external_ids"];

    fn patch(&mut self, column: &str, difference: Datum) {
        match column {
            "priority" => self.priority = difference.integer().and_then(|n| n.try_into().ok()).unwrap_or_default(),
            "match" => self.expression = difference.string().unwrap_or_default(),
            "action" => self.action = difference.string().unwrap_or_default(),
            "nexthop" => self.nexthop = difference.string(),
            "nexthops" => toggle(&mut self.nexthops, difference.strings()),
            "bfd_sessions" => toggle(&mut self.bfd_sessions, difference.uuids()),
            "options" => patch_map(&mut self.options, difference),
            "external_ids" => patch_map(&mut self.labels.0, difference),
            "chain" => self.chain = difference.string(),
            "jump_chain" => self.jump_chain = difference.string(),
            _ => {}
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn columns(&self) -> Row {
        row([
            ("priority", Datum::one(i64::from(self.priority))),
            ("match", Datum::one(&self.expression)),
            ("action", Datum::one(&self.action)),
            ("nexthop", Datum::set(&self.nexthop)),
            ("nexthops", Datum::set(&self.nexthops)),
            ("bfd_sessions", Datum::set(self.bfd_sessions.iter().copied())),
            ("options", Datum::map(&self.options)),
            ("external_ids", Datum::map(&self.labels.0)),
            ("chain", Datum::set(&self.chain)),
            ("jump_chain", Datum::set(&self.jump_chain)),
        ])
    }
}

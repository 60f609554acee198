//! The rows of one gateway, as a planner states them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use ipnet::IpNet;
use serde::Serialize;

/// The gateway that a row belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct OwnerKey {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for OwnerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// One incarnation of a gateway.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Owner {
    pub key: OwnerKey,
    pub uid: String,
}

/// Everything that one owner has in the database.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rows {
    /// The router that holds the policies. Without policies it has no meaning.
    pub router: String,
    pub address_sets: BTreeMap<String, BTreeSet<IpNet>>,
    /// The names of each group's logical switch ports.
    pub port_groups: BTreeMap<String, BTreeSet<String>>,
    pub bfd: Vec<Bfd>,
    pub policies: Vec<Policy>,
}

impl Rows {
    /// The same rows as [`Northbound::rows`](super::Northbound::rows) would give them, so that the two can be compared.
    #[must_use]
    pub fn normalized(mut self) -> Self {
        if self.policies.is_empty() {
            self.router.clear();
        }
        for networks in self.address_sets.values_mut() {
            *networks = networks.iter().map(IpNet::trunc).collect();
        }
        self.bfd.sort();
        self.policies.sort_by(|a, b| b.priority.cmp(&a.priority).then_with(|| a.name.cmp(&b.name)));
        for policy in &mut self.policies {
            if let Action::Reroute { next_hops, bfd } = &mut policy.action {
                next_hops.sort();
                next_hops.dedup();
                *bfd &= self.bfd.iter().any(|session| next_hops.contains(&session.dst_ip));
            }
        }
        self
    }
}

/// A BFD session from a router port to a next hop. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bfd {
    pub logical_port: String,
    pub dst_ip: IpAddr,
    pub min_rx: u32,
    pub min_tx: u32,
    pub detect_mult: u32,
}

/// A router policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Policy {
    /// What identifies the policy among its owner's while its other fields change.
    pub name: String,
    pub priority: u16,
    /// The `match` column.
    pub expression: String,
    pub action: Action,
}

/// What a policy does with a packet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Action {
    Drop,
    Reroute {
        next_hops: Vec<IpAddr>,
        /// Whether to link the owner's BFD sessions to these next hops.
        bfd: bool,
    },
}

/// A router policy that someone else wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForeignPolicy {
    pub priority: u16,
    pub expression: String,
    pub action: String,
    pub next_hops: Vec<String>,
    pub external_ids: BTreeMap<String, String>,
}

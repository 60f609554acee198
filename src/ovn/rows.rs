//! The rows of one gateway, as a planner states them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde::Serialize;

use super::Match;
use crate::api::Key;

/// One incarnation of a gateway.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub key: Key,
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
    pub acls: Vec<Acl>,
    pub marks: Vec<Mark>,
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
        self.acls.sort_by(|a, b| a.name.cmp(&b.name));
        self.marks.sort_by(|a, b| a.name.cmp(&b.name));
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
    pub expression: Match,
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

impl Action {
    /// None for a drop.
    pub fn next_hops(&self) -> &[IpAddr] {
        match self {
            Self::Drop => &[],
            Self::Reroute { next_hops, .. } => next_hops,
        }
    }
}

/// For some port groups, whether each of some ports is a member. It says nothing of other ports.
pub type Members = BTreeMap<String, BTreeMap<String, bool>>;

/// An ACL. It applies on every switch where its port group has a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Acl {
    /// What identifies the ACL among its owner's.
    pub name: String,
    /// One of the owner's port groups.
    pub port_group: String,
    pub direction: Direction,
    pub priority: u16,
    /// The `match` column.
    pub expression: String,
    pub verdict: Verdict,
    /// Stored with a new connection that matches, unless it is 0.
    pub label: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    /// As a packet enters the switch, once load balancers have rewritten its destination.
    FromLport,
    /// As it leaves the switch.
    ToLport,
}

impl Direction {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::FromLport => "from-lport",
            Self::ToLport => "to-lport",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Leaves the decision to the next tier, where network policies are.
    Pass,
    Drop,
    /// Also makes the switch track connections.
    AllowRelated,
    /// Also keeps the switch's load balancers from the packet, even where another ACL decides.
    AllowStateless,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Drop => "drop",
            Self::AllowRelated => "allow-related",
            Self::AllowStateless => "allow-stateless",
        }
    }
}

/// A `QoS` rule that sets `pkt.mark` as a packet enters a switch. The mark lasts until the packet leaves its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mark {
    /// What identifies the rule among its owner's.
    pub name: String,
    pub switches: BTreeSet<String>,
    /// The `match` column.
    pub expression: String,
    pub value: u32,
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

//! The cache of the northbound database, and the record of what changed in it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use parking_lot::Mutex;

use super::{
    Action, Bfd, ForeignPolicy, Owner, OwnerKey, Policy, Port, RouterPort, Rows,
    record::Record,
    records::{AclRule, AddressSet, BfdSession, PortGroup, QosRule, RouterPolicy},
    table::Table,
    topology::{Routing, Switching},
};
use crate::ovsdb::{Change, Replica, Schema, Selection, Uuid};

pub(super) const ROUTER: &str = "Logical_Router";
const ROUTER_PORT: &str = "Logical_Router_Port";
pub(super) const SWITCH: &str = "Logical_Switch";
const SWITCH_PORT: &str = "Logical_Switch_Port";

/// Past this many names nobody is taking the changes, as on a standby, and `everything` stands for them.
const MOST_CHANGES: usize = 50_000;

/// What changed in the cache.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Anything may have changed, and the other fields are empty.
    pub everything: bool,
    /// Those whose rows changed, BFD status included.
    pub owners: BTreeSet<OwnerKey>,
    /// Logical switch ports that were added, removed or changed.
    pub ports: BTreeSet<String>,
    /// The addresses of ports that were removed, each with the name of its switch.
    pub released: BTreeSet<(String, IpAddr)>,
    /// Routers that appeared or vanished, or whose ports changed.
    pub routers: BTreeSet<String>,
}

impl Changes {
    fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }
}

/// The part of the northbound database that gateways depend on.
#[derive(Debug, Default)]
pub struct Northbound {
    pub(super) address_sets: Table<AddressSet>,
    pub(super) port_groups: Table<PortGroup>,
    pub(super) bfd: Table<BfdSession>,
    pub(super) policies: Table<RouterPolicy>,
    pub(super) acls: Table<AclRule>,
    pub(super) qos: Table<QosRule>,
    pub(super) switching: Switching,
    pub(super) routing: Routing,
    /// The optional columns that this server lacks.
    pub(super) absent_columns: Vec<&'static str>,
    changes: Mutex<Changes>,
}

impl Northbound {
    pub fn has_router(&self, name: &str) -> bool {
        !self.routing.routers.rows(name).is_empty()
    }

    pub fn has_router_port(&self, name: &str) -> bool {
        !self.routing.ports.rows(name).is_empty()
    }

    pub fn router_port(&self, name: &str) -> Option<RouterPort> {
        self.routing.port(name)
    }

    /// The names of a switch's ports that lead to routers.
    pub fn ports_to_routers(&self, switch: &str) -> Vec<String> {
        self.switching.router_ports(switch)
    }

    /// The logical switch port of this name.
    pub fn port(&self, name: &str) -> Option<Port> {
        self.switching.port(*self.switching.ports.rows(name).first()?)
    }

    /// Every logical switch port with its name, in no particular order.
    pub fn ports(&self) -> impl Iterator<Item = (&str, Port)> {
        self.switching.all()
    }

    /// Whether the session exists, and OVN forwards to its peer.
    pub fn bfd_up(&self, logical_port: &str, ip: IpAddr) -> bool {
        self.bfd.find(&BfdSession::key_of(logical_port, ip)).is_some_and(|(_, session)| session.is_up())
    }

    /// Everyone who has rows, once for each key and in the order of keys.
    pub fn owners(&self) -> Vec<Owner> {
        let sets = self.address_sets.owners().chain(self.port_groups.owners()).chain(self.qos.owners());
        let owners: BTreeMap<_, _> = sets.chain(self.bfd.owners()).chain(self.policies.owners()).collect();
        owners.into_iter().map(|(key, uid)| Owner { key: key.clone(), uid: uid.to_owned() }).collect()
    }

    /// The owner's present rows, [normalized](Rows::normalized). What someone edited into a form that [`Rows`] cannot
    /// hold is left out, so only [`Transaction::converge`](super::Transaction::converge) can tell that nothing differs.
    pub fn rows(&self, key: &OwnerKey) -> Option<Rows> {
        let present = self.address_sets.has_owner(key)
            || self.port_groups.has_owner(key)
            || self.qos.has_owner(key)
            || self.bfd.has_owner(key)
            || self.policies.has_owner(key);
        let port_names = |group: &PortGroup| {
            group.ports.iter().filter_map(|port| self.switching.ports.name(*port)).map(str::to_owned).collect()
        };
        let mut routers = self.policies.of(key).flat_map(|(policy, _)| self.routing.policies.parents(policy));
        let rows = Rows {
            router: routers.find_map(|router| self.routing.routers.name(router)).unwrap_or_default().to_owned(),
            address_sets: self.address_sets.of(key).map(|(_, set)| (set.name.clone(), set.networks())).collect(),
            port_groups: self.port_groups.of(key).map(|(_, group)| (group.name.clone(), port_names(group))).collect(),
            bfd: self.bfd.of(key).filter_map(|(_, session)| bfd(session)).collect(),
            policies: self.policies.of(key).filter_map(|(_, record)| policy(record)).collect(),
            acls: self.acls_of(key),
            marks: self.marks_of(key),
        };
        present.then(|| rows.normalized())
    }

    /// The policies on a router that are not ours, highest priority first.
    pub fn foreign_policies(&self, router: &str) -> Vec<ForeignPolicy> {
        let routers = self.routing.routers.rows(router).iter();
        let mut policies: Vec<_> = routers
            .flat_map(|router| self.routing.policies.children(*router))
            .filter_map(|uuid| self.policies.get(uuid))
            .filter(|record| record.labels.owner().is_none())
            .map(|record| ForeignPolicy {
                priority: record.priority,
                expression: record.expression.clone(),
                action: record.action.clone(),
                next_hops: record.nexthops.iter().chain(&record.nexthop).cloned().collect(),
                external_ids: record.labels.0.clone(),
            })
            .collect();
        policies.sort_by_cached_key(|policy| (Reverse(policy.priority), policy.expression.clone()));
        policies
    }

    pub(super) fn take_changes(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }
}

fn bfd(session: &BfdSession) -> Option<Bfd> {
    let number = |value: Option<i64>| u32::try_from(value?).ok();
    Some(Bfd {
        logical_port: session.logical_port.clone(),
        dst_ip: session.dst_ip.parse().ok()?,
        min_rx: number(session.min_rx)?,
        min_tx: number(session.min_tx)?,
        detect_mult: number(session.detect_mult)?,
    })
}

fn policy(record: &RouterPolicy) -> Option<Policy> {
    let action = match record.action.as_str() {
        "drop" => Action::Drop,
        "reroute" => Action::Reroute {
            next_hops: record.nexthops.iter().filter_map(|hop| hop.parse().ok()).collect(),
            bfd: !record.bfd_sessions.is_empty(),
        },
        _ => return None,
    };
    let name = record.labels.policy_name().to_owned();
    Some(Policy { name, priority: record.priority, expression: record.expression.clone(), action })
}

impl Replica for Northbound {
    const DATABASE: &'static str = "OVN_Northbound";

    fn prepare(schema: &Schema) -> Result<(Self, Selection), String> {
        let (optional, absent_columns): (Vec<_>, _) =
            RouterPolicy::OPTIONAL_COLUMNS.into_iter().partition(|column| schema.has(RouterPolicy::TABLE, column));
        let selection = Selection::from([
            (AddressSet::TABLE, AddressSet::COLUMNS.to_vec()),
            (PortGroup::TABLE, PortGroup::COLUMNS.to_vec()),
            (BfdSession::TABLE, BfdSession::COLUMNS.to_vec()),
            (RouterPolicy::TABLE, [RouterPolicy::COLUMNS, &optional].concat()),
            (AclRule::TABLE, AclRule::COLUMNS.to_vec()),
            (QosRule::TABLE, QosRule::COLUMNS.to_vec()),
            (ROUTER, vec!["name", "ports", "policies"]),
            (ROUTER_PORT, vec!["name", "status"]),
            (SWITCH, vec!["name", "ports", "qos_rules"]),
            (SWITCH_PORT, vec!["name", "type", "addresses", "dynamic_addresses", "external_ids"]),
        ]);
        for (table, columns) in &selection {
            if let Some(column) = columns.iter().find(|column| !schema.has(table, column)) {
                return Err(format!(
                    "OVN is too old: its northbound schema {} has no {table}.{column}; upgrade to OVN 24.03 or later",
                    schema.version
                ));
            }
        }
        Ok((Self { absent_columns, changes: Mutex::new(Changes::everything()), ..Self::default() }, selection))
    }

    fn apply(&mut self, table: &str, uuid: Uuid, change: Change) {
        let changes = self.changes.get_mut();
        match table {
            AddressSet::TABLE => self.address_sets.apply(uuid, change, &mut changes.owners),
            PortGroup::TABLE => self.port_groups.apply(uuid, change, &mut changes.owners),
            BfdSession::TABLE => self.bfd.apply(uuid, change, &mut changes.owners),
            RouterPolicy::TABLE => self.policies.apply(uuid, change, &mut changes.owners),
            AclRule::TABLE => self.acls.apply(uuid, change, &mut changes.owners),
            QosRule::TABLE => self.qos.apply(uuid, change, &mut changes.owners),
            SWITCH => {
                let rules = self.switching.apply_switch(uuid, change, changes);
                changes.owners.extend(rules.into_iter().filter_map(|uuid| self.qos.get(uuid)?.labels.owner()));
            }
            SWITCH_PORT => self.switching.apply_port(uuid, change, changes),
            ROUTER_PORT => changes.routers.extend(self.routing.apply_port(uuid, change)),
            ROUTER => {
                let (routers, policies) = self.routing.apply_router(uuid, change);
                changes.routers.extend(routers);
                changes.owners.extend(policies.into_iter().filter_map(|uuid| self.policies.get(uuid)?.labels.owner()));
            }
            _ => {}
        }
        let count = changes.owners.len() + changes.ports.len() + changes.released.len() + changes.routers.len();
        if changes.everything || count > MOST_CHANGES {
            *changes = Changes::everything();
        }
    }

    fn needs_reload(&self) -> bool {
        self.address_sets.incomplete || self.port_groups.incomplete || self.acls.incomplete
    }
}

//! The cache of the northbound database.

use std::{cmp::Reverse, collections::BTreeSet, net::IpAddr};

use parking_lot::Mutex;

use ovsdb::{Change, Datum, Replica, Schema, Selection, Uuid};

use super::{
    Acl, AclEffect, Action, Bfd, Cache, Changes, Crossing, Direction, ForeignPolicy, Mark, Match, OvnView, Policy,
    Port, RouterPort, Rows, Term, Verdict,
    foreign_acls::ForeignAcls,
    record::Record,
    records::{AclRule, AddressSet, BfdSession, PortGroup, QosRule, RouterPolicy},
    sequence::{GLOBAL, Sequence},
    table::Table,
    topology::{Routing, Switching},
};
use crate::api::Key;

pub(super) const ROUTER: &str = "Logical_Router";
const ROUTER_PORT: &str = "Logical_Router_Port";
pub(super) const SWITCH: &str = "Logical_Switch";
const SWITCH_PORT: &str = "Logical_Switch_Port";

const NORTH_GATEWAY_PRIORITY: u16 = 29250;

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
    pub(super) global: Option<(Uuid, Sequence)>,
    /// The optional columns that this server lacks.
    pub(super) absent_columns: Vec<&'static str>,
    /// Others' port groups that have ACLs, but for those of NetworkPolicies.
    groups_with_acls: BTreeSet<Uuid>,
    changes: Mutex<Changes>,
    /// The changes of switch ports once more, for a second reader.
    port_changes: Mutex<Changes>,
}

impl Northbound {
    pub fn has_router(&self, name: &str) -> bool {
        !self.routing.routers.rows(name).is_empty()
    }

    pub fn has_router_port(&self, name: &str) -> bool {
        !self.routing.ports.rows(name).is_empty()
    }

    /// `None` for a database that ovn-northd has never served.
    pub fn sequence(&self) -> Option<Sequence> {
        self.global.map(|(_, sequence)| sequence)
    }

    pub fn is_member(&self, port_group: &str, port: &str) -> bool {
        let both = self.port_groups.find(port_group).zip(self.switching.ports.rows(port).first());
        both.is_some_and(|((_, group), port)| group.ports.contains(port))
    }

    /// Every logical switch port with its name, in no particular order.
    pub fn ports(&self) -> impl Iterator<Item = (&str, Port)> {
        self.switching.all()
    }

    /// What has changed of switch ports since the last call. [`Cache::take_changes`] is not affected.
    pub fn take_port_changes(&self) -> Changes {
        std::mem::take(&mut self.port_changes.lock())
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
                external_ids: record.labels.to_map(),
            })
            .collect();
        policies.sort_by_cached_key(|policy| (Reverse(policy.priority), policy.expression.clone()));
        policies
    }

    /// A change of members alone is the frequent one, and concerns only those ports.
    fn apply_port_group(&mut self, uuid: Uuid, change: Change) {
        let changes = self.changes.get_mut();
        let toggled = match &change {
            Change::Modify(row) if row.len() == 1 => row.get("ports").cloned(),
            _ => None,
        };
        let mut owners = BTreeSet::new();
        self.port_groups.apply(uuid, change, if toggled.is_some() { &mut owners } else { &mut changes.owners });
        let is_foreign = |it: &&PortGroup| it.owner().is_none() && !it.labels().is_of_network_policy();
        let has_acls = self.port_groups.get(uuid).filter(is_foreign).is_some_and(|group| !group.acls.is_empty());
        let was_listed =
            if has_acls { !self.groups_with_acls.insert(uuid) } else { self.groups_with_acls.remove(&uuid) };
        changes.foreign_acls |= toggled.is_none() && (has_acls || was_listed);
        let names = toggled.into_iter().flat_map(Datum::uuids).filter_map(|port| self.switching.ports.name(port));
        if has_acls {
            changes.ports.extend(names.map(str::to_owned));
        } else if let Some(owner) = owners.pop_first() {
            let group = self.port_groups.get(uuid).map(|group| group.name.clone()).unwrap_or_default();
            changes.members.entry(owner).or_default().entry(group).or_default().extend(names.map(str::to_owned));
        }
    }

    fn apply_address_set(&mut self, uuid: Uuid, change: Change) {
        let networks = |sets: &Table<AddressSet>| {
            sets.get(uuid).filter(|set| set.owner().is_none()).map(|set| set.addresses.clone()).unwrap_or_default()
        };
        let (before, changes) = (networks(&self.address_sets), self.changes.get_mut());
        self.address_sets.apply(uuid, change, &mut changes.owners);
        changes.foreign_acls |= before != networks(&self.address_sets);
    }

    fn apply_switching(&mut self, table: &str, uuid: Uuid, change: Change) {
        let mut found = Changes::default();
        if table == SWITCH {
            let rules = self.switching.apply_switch(uuid, change, &mut found);
            found.owners.extend(rules.into_iter().filter_map(|uuid| self.qos.get(uuid)?.labels.owner()));
        } else {
            self.switching.apply_port(uuid, change, &mut found);
        }
        for changes in [self.changes.get_mut(), self.port_changes.get_mut()].into_iter().filter(|it| !it.everything) {
            changes.ports.extend(found.ports.iter().cloned());
            changes.released.extend(found.released.iter().cloned());
            changes.owners.extend(found.owners.iter().cloned());
            changes.foreign_acls |= found.foreign_acls;
            changes.bound();
        }
    }

    fn foreign_acls(&self) -> ForeignAcls<'_> {
        let Self { acls, address_sets, port_groups, groups_with_acls, switching, .. } = self;
        ForeignAcls { acls, address_sets, port_groups, groups_with_acls, switching }
    }

    fn acls_of(&self, owner: &Key) -> Vec<Acl> {
        let acl = |group: &str, rule: &AclRule| {
            Some(Acl {
                name: rule.labels.policy_name().into(),
                port_group: group.into(),
                direction: [Direction::FromLport, Direction::ToLport]
                    .into_iter()
                    .find(|it| it.as_str() == rule.direction)?,
                priority: rule.priority,
                expression: rule.expression.clone(),
                verdict: [Verdict::Pass, Verdict::Drop, Verdict::AllowRelated, Verdict::AllowStateless]
                    .into_iter()
                    .find(|it| it.as_str() == rule.action)?,
                label: rule.label.try_into().ok()?,
            })
        };
        let held = self.port_groups.of(owner).flat_map(|(_, group)| group.acls.iter().map(|uuid| (&group.name, *uuid)));
        held.filter_map(|(group, uuid)| acl(group, self.acls.get(uuid)?)).collect()
    }

    fn marks_of(&self, owner: &Key) -> Vec<Mark> {
        let mark = |(uuid, rule): (Uuid, &QosRule)| {
            let switches = self.switching.qos.parents(uuid).filter_map(|switch| self.switching.switches.name(switch));
            Some(Mark {
                name: rule.labels.policy_name().into(),
                switches: switches.map(Into::into).collect(),
                expression: rule.expression.clone(),
                value: (*rule.action.get("mark")?).try_into().ok()?,
            })
        };
        self.qos.of(owner).filter_map(mark).collect()
    }
}

impl OvnView for Northbound {
    fn port(&self, name: &str) -> Option<Port> {
        self.switching.port(*self.switching.ports.rows(name).first()?)
    }

    fn ports_on(&self, switch: &str) -> Vec<String> {
        self.switching.ports_on(switch)
    }

    fn ports_to_routers(&self, switch: &str, _: &str) -> Vec<String> {
        self.switching.router_ports(switch)
    }

    fn router_port(&self, name: &str) -> Option<RouterPort> {
        self.routing.port(name)
    }

    fn is_session_up(&self, router_port: &str, peer: IpAddr) -> bool {
        self.bfd.find(&BfdSession::key_of(router_port, peer)).is_some_and(|(_, session)| session.is_up())
    }

    fn session_owner(&self, router_port: &str, peer: IpAddr) -> Option<Key> {
        self.bfd.find(&BfdSession::key_of(router_port, peer))?.1.labels.owner()
    }

    fn actions(&self, gateway: &Key, above: u16) -> Vec<Action> {
        let never = Term::Never.to_string();
        self.policies
            .of(gateway)
            .filter(|(_, it)| it.priority > above && it.expression != never)
            .filter_map(|(_, it)| action(it))
            .collect()
    }

    fn north_gateway_sources(&self) -> Vec<IpAddr> {
        let theirs = self.policies.iter().filter(|(_, policy)| policy.priority == NORTH_GATEWAY_PRIORITY);
        theirs.filter_map(|(_, policy)| policy.expression.split_once(".src == ")?.1.parse().ok()).collect()
    }

    fn has_foreign_acls(&self) -> bool {
        self.foreign_acls().exist()
    }

    fn acl_effect(&self, crossing: &Crossing) -> AclEffect {
        self.foreign_acls().effect(crossing)
    }

    fn shows_rows(&self) -> bool {
        true
    }

    fn rows(&self, key: &Key) -> Option<Rows> {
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

    fn owners(&self) -> Vec<Key> {
        let sets = self.address_sets.owners().chain(self.port_groups.owners()).chain(self.qos.owners());
        let owners: BTreeSet<_> = sets.chain(self.bfd.owners()).chain(self.policies.owners()).collect();
        owners.into_iter().cloned().collect()
    }
}

impl Cache for Northbound {
    const LOCK: &'static str = "postern";
    type Changes = Changes;

    fn take_changes(&self) -> Changes {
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

fn action(record: &RouterPolicy) -> Option<Action> {
    match record.action.as_str() {
        "drop" => Some(Action::Drop),
        "reroute" => Some(Action::Reroute {
            next_hops: record.nexthops.iter().filter_map(|hop| hop.parse().ok()).collect(),
            bfd: !record.bfd_sessions.is_empty(),
        }),
        _ => None,
    }
}

fn policy(record: &RouterPolicy) -> Option<Policy> {
    let (name, expression) = (record.labels.policy_name().to_owned(), record.expression.parse::<Match>().ok()?);
    Some(Policy { name, priority: record.priority, expression, action: action(record)? })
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
            (GLOBAL, Sequence::COLUMNS.to_vec()),
            (ROUTER, vec!["name", "ports", "policies"]),
            (ROUTER_PORT, vec!["name", "status"]),
            (SWITCH, vec!["name", "ports", "qos_rules", "acls"]),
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
        let [changes, port_changes] = [(); 2].map(|()| Mutex::new(Changes::everything()));
        Ok((Self { absent_columns, changes, port_changes, ..Self::default() }, selection))
    }

    fn apply(&mut self, table: &str, uuid: Uuid, change: Change) {
        let changes = self.changes.get_mut();
        match table {
            GLOBAL => Sequence::apply(&mut self.global, uuid, change),
            AddressSet::TABLE => self.apply_address_set(uuid, change),
            PortGroup::TABLE => self.apply_port_group(uuid, change),
            BfdSession::TABLE => self.bfd.apply(uuid, change, &mut changes.owners),
            RouterPolicy::TABLE => self.policies.apply(uuid, change, &mut changes.owners),
            AclRule::TABLE => {
                // One that comes or goes changes its switch or its port group too.
                let is_edited = matches!(change, Change::Modify(_));
                self.acls.apply(uuid, change, &mut changes.owners);
                changes.foreign_acls |= is_edited && self.acls.get(uuid).is_some_and(|acl| acl.owner().is_none());
            }
            QosRule::TABLE => self.qos.apply(uuid, change, &mut changes.owners),
            SWITCH | SWITCH_PORT => self.apply_switching(table, uuid, change),
            ROUTER_PORT => changes.routers.extend(self.routing.apply_port(uuid, change)),
            ROUTER => {
                let (routers, policies) = self.routing.apply_router(uuid, change);
                changes.routers.extend(routers);
                changes.owners.extend(policies.into_iter().filter_map(|uuid| self.policies.get(uuid)?.labels.owner()));
            }
            _ => {}
        }
        self.changes.get_mut().bound();
    }

    fn needs_reload(&self) -> bool {
        self.address_sets.incomplete || self.port_groups.incomplete
    }
}

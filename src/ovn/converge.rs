//! The difference between one owner's present and wanted rows, as operations. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    Action, Bfd, Northbound, Obstacle, Owner, Policy, Rows, Transaction,
    labels::Labels,
    northbound::ROUTER,
    record::Record,
    records::{AddressSet, BfdSession, Collection, RouterPolicy},
    table::Table,
};
use crate::ovsdb::{Atom, Condition, Datum, Mutation, Operation, Row, Uuid};

const HIGHEST_PRIORITY: u16 = 32767;

#[derive(Debug, Default)]
pub(super) struct Edits {
    pub guards: Vec<Operation>,
    pub writes: Vec<Operation>,
    /// (router, policy) references to add and to remove. A policy with none left is deleted by the server.
    pub attach: Vec<(Uuid, Atom)>,
    pub detach: Vec<(Uuid, Uuid)>,
    pub deleted: BTreeSet<Uuid>,
    pub notes: Vec<String>,
}

impl Edits {
    pub fn append(&mut self, other: Self) {
        self.guards.extend(other.guards);
        self.writes.extend(other.writes);
        self.attach.extend(other.attach);
        self.detach.extend(other.detach);
        self.deleted.extend(other.deleted);
        self.notes.extend(other.notes);
    }
}

/// A set of references in the cache's order, so that equal sets compare equal.
fn references(mut rows: Vec<Atom>) -> Datum {
    rows.sort_by_key(|row| if let Atom::Uuid(uuid) = row { *uuid } else { Uuid::MAX });
    Datum::Set(rows)
}

/// Unique keys, each with its table.
type Claims = BTreeSet<(&'static str, String)>;

/// One owner's edits, kept apart from the transaction until they are known to be possible.
pub(super) struct Draft<'a, C = Northbound> {
    earlier: &'a Transaction,
    pub northbound: &'a C,
    pub owner: &'a Owner,
    pub edits: Edits,
    claims: Claims,
    /// Whether anything changes besides members.
    structural: bool,
}

impl<'a, C> Draft<'a, C> {
    pub fn new(earlier: &'a Transaction, northbound: &'a C, owner: &'a Owner) -> Self {
        Self { earlier, northbound, owner, edits: Edits::default(), claims: Claims::new(), structural: false }
    }

    pub fn insert<R: Record>(&mut self, key: &str, mut columns: Row) -> Atom {
        let name = format!("row{}", self.earlier.edits.writes.len() + self.edits.writes.len());
        self.structural = true;
        self.note::<R>("create", key, "");
        columns.retain(|_, value| *value != Datum::Set(Vec::new()) && *value != Datum::Map(Vec::new()));
        self.edits.writes.push(Operation::insert(R::TABLE, name.clone(), columns));
        Atom::Named(name)
    }

    pub fn update<R: Record>(&mut self, uuid: Uuid, key: &str, present: &R, mut columns: Row) {
        let present = present.columns();
        columns.retain(|column, value| present.get(column) != Some(value));
        if !columns.is_empty() {
            self.structural = true;
            self.note::<R>("change", key, &format!(": {}", columns.keys().cloned().collect::<Vec<_>>().join(", ")));
            self.edits.writes.push(Operation::update(R::TABLE, uuid, columns));
        }
    }

    pub fn delete<R: Record>(&mut self, uuid: Uuid, key: &str, detail: &str) {
        if !self.earlier.edits.deleted.contains(&uuid) {
            self.structural = true;
            self.note::<R>("delete", key, detail);
            self.edits.deleted.insert(uuid);
            self.edits.writes.push(Operation::delete(R::TABLE, uuid));
        }
    }

    pub fn guard_absent<R: Record>(&mut self, conditions: Vec<Condition>) {
        self.edits.guards.push(Operation::expect(R::TABLE, conditions, []));
    }

    pub fn note<R: Record>(&mut self, verb: &str, key: &str, detail: &str) {
        self.edits.notes.push(format!("{}: {verb} {} {key}{detail}", self.owner.key, R::TABLE));
    }
}

impl<'a> Draft<'a> {
    pub fn converge(mut self, wanted: &Rows) -> Result<(Edits, Claims), Obstacle> {
        let northbound = self.northbound;
        for (name, networks) in &wanted.address_sets {
            let members = networks.iter().map(AddressSet::spell).collect();
            self.collection(&northbound.address_sets, name, &members, Row::new())?;
        }
        let mut acls = self.acls(wanted)?;
        for (name, ports) in &wanted.port_groups {
            let ports = ports.iter().flat_map(|port| northbound.switching.ports.rows(port)).copied().collect();
            let acls = Row::from([("acls".into(), references(acls.remove(name.as_str()).unwrap_or_default()))]);
            self.collection(&northbound.port_groups, name, &ports, acls)?;
        }
        self.marks(&wanted.marks);
        let sessions: Vec<_> =
            wanted.bfd.iter().map(|bfd| Ok((bfd.dst_ip, self.session(bfd)?))).collect::<Result<_, _>>()?;
        self.policies(wanted, &sessions)?;
        self.delete_unclaimed(&northbound.address_sets);
        self.delete_unclaimed(&northbound.port_groups);
        self.delete_unclaimed(&northbound.bfd);

        // These guards scan their tables. A change of members, the frequent case, has a guard by UUID and needs no more.
        if self.structural {
            self.guard_all(&northbound.address_sets);
            self.guard_all(&northbound.port_groups);
            self.guard_all(&northbound.bfd);
            self.guard_all(&northbound.policies);
        }
        Ok((self.edits, self.claims))
    }

    /// Deletes the owner's BFD sessions whose router port is gone, and nothing else.
    pub fn prune(mut self) -> Edits {
        let northbound = self.northbound;
        for (uuid, session) in northbound.bfd.of(&self.owner.key) {
            if !northbound.has_router_port(&session.logical_port) {
                self.delete::<BfdSession>(uuid, &session.key().unwrap_or_default(), ", as its port is gone");
            }
        }
        self.edits
    }

    fn collection<R: Collection>(
        &mut self,
        table: &'a Table<R>,
        name: &str,
        members: &BTreeSet<R::Member>,
        other_columns: Row,
    ) -> Result<(), Obstacle> {
        let mut columns = R::new(name, Labels::of(self.owner)).columns();
        columns.extend(other_columns);
        let Some((uuid, present)) = self.claim(table, name, false)? else {
            self.guard_absent::<R>(vec![Condition::equals("name", Datum::one(name))]);
            columns.insert(R::MEMBERS.into(), Datum::set(members.iter().map(R::atom)));
            self.insert::<R>(name, columns);
            return Ok(());
        };
        self.update(uuid, name, present, columns);

        let added: Vec<_> = members.difference(present.members()).map(R::atom).collect();
        let removed: Vec<_> = present.members().difference(members).map(R::atom).collect();
        if !added.is_empty() || !removed.is_empty() {
            self.note::<R>("change", name, &format!(": {} +{} -{}", R::MEMBERS, added.len(), removed.len()));
            let (added, removed) = (Datum::Set(added), Datum::Set(removed));
            let conditions = vec![
                Condition::row(uuid),
                Condition::excludes(R::MEMBERS, added.clone()),
                Condition::includes(R::MEMBERS, removed.clone()),
            ];
            self.edits.guards.push(Operation::expect(R::TABLE, conditions, [(uuid, present.columns())]));
            let mutations = vec![Mutation::delete(R::MEMBERS, removed), Mutation::insert(R::MEMBERS, added)];
            self.edits.writes.push(Operation::mutate(R::TABLE, uuid, mutations));
        }
        Ok(())
    }

    /// Returns how a policy refers to the session.
    fn session(&mut self, bfd: &Bfd) -> Result<Atom, Obstacle> {
        let key = BfdSession::key_of(&bfd.logical_port, bfd.dst_ip);
        if bfd.min_tx == 0 || bfd.detect_mult == 0 {
            return Err(Obstacle::Invalid(format!("the BFD session to {key} needs an interval and a multiplier")));
        }
        let wanted = BfdSession {
            logical_port: bfd.logical_port.clone(),
            dst_ip: bfd.dst_ip.to_string(),
            min_rx: Some(bfd.min_rx.into()),
            min_tx: Some(bfd.min_tx.into()),
            detect_mult: Some(bfd.detect_mult.into()),
            labels: Labels::of(self.owner),
            ..BfdSession::default()
        };
        let table = &self.northbound.bfd;
        if let Some((uuid, present)) = self.claim(table, &key, true)? {
            self.update(uuid, &key, present, wanted.columns());
            return Ok(uuid.into());
        }
        if table.find(&key).is_none() {
            self.guard_absent::<BfdSession>(vec![
                Condition::equals("logical_port", Datum::one(&wanted.logical_port)),
                Condition::equals("dst_ip", Datum::one(&wanted.dst_ip)),
            ]);
        }
        Ok(self.insert::<BfdSession>(&key, wanted.columns()))
    }

    fn policies(&mut self, wanted: &Rows, sessions: &[(IpAddr, Atom)]) -> Result<(), Obstacle> {
        let Northbound { policies, routing, .. } = self.northbound;
        let mut surplus: BTreeMap<Uuid, _> = policies.of(&self.owner.key).collect();
        let by_name: BTreeMap<_, _> = surplus.iter().map(|(uuid, row)| (row.labels.policy_name(), *uuid)).collect();
        let mut names = BTreeSet::new();
        let mut target = None;

        for policy in &wanted.policies {
            let name = policy.name.as_str();
            if !names.insert(name) {
                return Err(Obstacle::Invalid(format!("two policies are named {name:?}")));
            }
            let router = *target.insert(self.router(&wanted.router)?);
            let columns = self.policy_columns(policy, sessions)?;
            let Some((uuid, present)) = by_name.get(name).and_then(|uuid| surplus.remove_entry(uuid)) else {
                let reference = self.insert::<RouterPolicy>(name, columns);
                self.edits.attach.push((router, reference));
                continue;
            };
            self.update(uuid, name, present, columns);
            if !routing.policies.parents(uuid).eq([router]) {
                self.structural = true;
                self.note::<RouterPolicy>("move", name, &format!(" to the router {}", wanted.router));
                self.detach(uuid);
                self.edits.attach.push((router, uuid.into()));
            }
        }
        for (uuid, present) in surplus {
            self.structural = true;
            self.note::<RouterPolicy>("delete", present.labels.policy_name(), "");
            self.detach(uuid);
        }
        if let Some(router) = target.filter(|_| self.structural) {
            let by_name = vec![Condition::equals("name", Datum::one(&wanted.router))];
            self.edits.guards.push(Operation::expect(ROUTER, by_name, [(router, Row::new())]));
        }
        Ok(())
    }

    fn router(&self, name: &str) -> Result<Uuid, Obstacle> {
        match self.northbound.routing.routers.rows(name) {
            [router] => Ok(*router),
            [] => Err(Obstacle::MissingRouter(name.to_owned())),
            _ => Err(Obstacle::AmbiguousRouter(name.to_owned())),
        }
    }

    fn policy_columns(&self, policy: &Policy, sessions: &[(IpAddr, Atom)]) -> Result<Row, Obstacle> {
        // The server would refuse the whole transaction, and with it every other owner's changes.
        if policy.priority > HIGHEST_PRIORITY {
            return Err(Obstacle::Invalid(format!("the priority of {:?} is above {HIGHEST_PRIORITY}", policy.name)));
        }
        let (action, next_hops, gated) = match &policy.action {
            Action::Drop => ("drop", &[][..], false),
            Action::Reroute { next_hops, bfd } => ("reroute", &next_hops[..], *bfd),
        };
        let mut columns = self.columns(&RouterPolicy {
            priority: policy.priority,
            expression: policy.expression.clone(),
            action: action.to_owned(),
            nexthops: next_hops.iter().map(IpAddr::to_string).collect(),
            labels: Labels::of_policy(self.owner, &policy.name),
            ..RouterPolicy::default()
        });
        let linked = sessions.iter().filter(|(ip, _)| gated && next_hops.contains(ip)).map(|(_, row)| row.clone());
        columns.insert("bfd_sessions".into(), references(linked.collect()));
        Ok(columns)
    }

    fn detach(&mut self, policy: Uuid) {
        for router in self.northbound.routing.policies.parents(policy) {
            let holds = vec![Condition::row(router), Condition::includes("policies", Datum::one(policy))];
            self.edits.guards.push(Operation::expect(ROUTER, holds, [(router, Row::new())]));
            self.edits.detach.push((router, policy));
        }
    }

    /// Reserves a unique key, and returns the owner's row that has it. With `evict`, another owner's row makes way.
    fn claim<R: Record>(
        &mut self,
        table: &'a Table<R>,
        key: &str,
        evict: bool,
    ) -> Result<Option<(Uuid, &'a R)>, Obstacle> {
        let claim = (R::TABLE, key.to_owned());
        let taken = |owner| Obstacle::Taken { table: R::TABLE, key: key.to_owned(), owner };
        if let Some(owner) = self.earlier.claims.get(&claim) {
            return Err(taken(owner.clone()));
        }
        if !self.claims.insert(claim) {
            return Err(Obstacle::Invalid(format!("the {} row {key:?} is listed twice", R::TABLE)));
        }
        let Some((uuid, present)) = table.find(key) else { return Ok(None) };
        match present.labels().owner() {
            None => Err(Obstacle::Foreign { table: R::TABLE, key: key.to_owned() }),
            Some(owner) if owner == self.owner.key => Ok(Some((uuid, present))),
            Some(owner) if evict => {
                let unchanged = [(uuid, present.columns())];
                self.edits.guards.push(Operation::expect(R::TABLE, vec![Condition::row(uuid)], unchanged));
                self.delete::<R>(uuid, key, &format!(" of {owner}"));
                Ok(None)
            }
            Some(owner) => Err(taken(owner)),
        }
    }

    fn delete_unclaimed<R: Record>(&mut self, table: &Table<R>) {
        for (uuid, present) in table.of(&self.owner.key) {
            let claim = (R::TABLE, present.key().unwrap_or_default());
            if !self.claims.contains(&claim) {
                self.delete::<R>(uuid, &claim.1, "");
            }
        }
    }

    /// Requires that the owner has exactly the cached rows in this table.
    fn guard_all<R: Record>(&mut self, table: &Table<R>) {
        let rows = table.of(&self.owner.key).map(|(uuid, present)| (uuid, self.columns(present)));
        let guard = Operation::expect(R::TABLE, vec![Labels::owned_by(&self.owner.key)], rows);
        self.edits.guards.push(guard);
    }

    fn columns(&self, record: &impl Record) -> Row {
        let mut columns = record.columns();
        columns.retain(|column, _| !self.northbound.absent_columns.contains(&column.as_ref()));
        columns
    }
}

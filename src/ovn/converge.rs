//! The difference between one owner's present and wanted rows, as operations. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ovsdb::{Atom, Condition, Datum, Mutation, Operation, Row, Uuid};

use super::{
    Action, Bfd, Members, Northbound, Obstacle, Policy, Rows,
    draft::{Draft, Edits},
    labels::Labels,
    northbound::ROUTER,
    record::Record,
    records::{AddressSet, BfdSession, Collection, PortGroup, RouterPolicy},
    table::Table,
};

const HIGHEST_PRIORITY: u16 = 32767;

/// A set of references in the cache's order, so that equal sets compare equal.
fn references(mut rows: Vec<Atom>) -> Datum {
    rows.sort_by_key(|row| if let Atom::Uuid(uuid) = row { *uuid } else { Uuid::MAX });
    Datum::Set(rows)
}

impl<'a> Draft<'a, Northbound> {
    pub fn converge(mut self, wanted: &Rows) -> Result<Edits, Obstacle> {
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

        // A change of members, the frequent case, has a guard of its own and needs no more.
        if self.structural {
            self.guard_all(&northbound.address_sets);
            self.guard_all(&northbound.port_groups);
            self.guard_all(&northbound.bfd);
            self.guard_all(&northbound.policies);
        }
        Ok(self.edits)
    }

    pub fn converge_members(mut self, wanted: &Members) -> Edits {
        let Northbound { port_groups, switching, .. } = self.northbound;
        for (name, ports) in wanted {
            let found = port_groups.find(name).filter(|(_, it)| it.owner().as_ref() == Some(&self.owner.key));
            let Some((uuid, present)) = found else { continue };
            let differing = |member: bool| {
                let ports = ports.iter().filter(|(_, wanted)| **wanted == member);
                let rows = ports.flat_map(|(port, _)| switching.ports.rows(port));
                rows.filter(|port| present.ports.contains(port) != member).map(PortGroup::atom).collect()
            };
            self.change_members(uuid, name, present, differing(true), differing(false));
        }
        self.edits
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
            // The table's unique index refuses a row that someone has made meanwhile.
            columns.insert(R::MEMBERS.into(), Datum::set(members.iter().map(R::atom)));
            self.insert::<R>(name, columns);
            return Ok(());
        };
        self.update(uuid, name, present, columns);

        let added: Vec<_> = members.difference(present.members()).map(R::atom).collect();
        let removed: Vec<_> = present.members().difference(members).map(R::atom).collect();
        self.change_members(uuid, name, present, added, removed);
        Ok(())
    }

    fn change_members<R: Collection>(
        &mut self,
        uuid: Uuid,
        name: &str,
        present: &R,
        added: Vec<Atom>,
        removed: Vec<Atom>,
    ) {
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
                self.edits.attach.push(((ROUTER, router, "policies"), reference));
                continue;
            };
            self.update(uuid, name, present, columns);
            if !routing.policies.parents(uuid).eq([router]) {
                self.structural = true;
                self.note::<RouterPolicy>("move", name, &format!(" to the router {}", wanted.router));
                self.detach(uuid);
                self.edits.attach.push(((ROUTER, router, "policies"), uuid.into()));
            }
        }
        for (uuid, present) in surplus {
            self.structural = true;
            self.note::<RouterPolicy>("delete", present.labels.policy_name(), "");
            self.detach(uuid);
        }
        if let Some(router) = target.filter(|_| self.structural) {
            let name = Row::from([("name".into(), Datum::one(&wanted.router))]);
            self.edits.guards.push(Operation::expect(ROUTER, vec![Condition::row(router)], [(router, name)]));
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
            expression: policy.expression.to_string(),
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
            self.edits.detach.push(((ROUTER, router, "policies"), policy));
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
        if self.edits.claims.insert(claim, self.owner.key.clone()).is_some() {
            return Err(Obstacle::Invalid(format!("the {} row {key:?} is listed twice", R::TABLE)));
        }
        let Some((uuid, present)) = table.find(key) else { return Ok(None) };
        match present.labels().owner() {
            None => Err(Obstacle::Foreign { table: R::TABLE, key: key.to_owned() }),
            Some(owner) if owner == self.owner.key => Ok(Some((uuid, present))),
            Some(owner) if evict => {
                self.guard_row::<R>(uuid, present.columns());
                self.delete::<R>(uuid, key, &format!(" of {owner}"));
                Ok(None)
            }
            Some(owner) => Err(taken(owner)),
        }
    }

    fn delete_unclaimed<R: Record>(&mut self, table: &Table<R>) {
        for (uuid, present) in table.of(&self.owner.key) {
            let claim = (R::TABLE, present.key().unwrap_or_default());
            if !self.edits.claims.contains_key(&claim) {
                self.delete::<R>(uuid, &claim.1, "");
            }
        }
    }

    fn guard_all<R: Record>(&mut self, table: &Table<R>) {
        for (uuid, present) in table.of(&self.owner.key) {
            self.guard_row::<R>(uuid, self.columns(present));
        }
    }

    fn columns(&self, record: &impl Record) -> Row {
        let mut columns = record.columns();
        columns.retain(|column, _| !self.northbound.absent_columns.contains(&column.as_ref()));
        columns
    }
}

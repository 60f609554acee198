//! The changes of many owners, gathered into one atomic write.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ipnet::IpNet;

use super::{
    Northbound, Owner, OwnerKey, Rows,
    converge::{Draft, Edits},
    northbound::ROUTER,
};
use crate::ovsdb::{Atom, Datum, Mutation, Operation, Uuid};

/// Why an owner's rows cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("OVN has no logical router {0:?}; check that the VPC exists and is ready")]
    MissingRouter(String),
    #[error("OVN has several logical routers named {0:?}; remove all but one")]
    AmbiguousRouter(String),
    #[error("OVN's {table} row {key:?} was not made by Postern; remove it, or whatever made it")]
    Foreign { table: &'static str, key: String },
    #[error("OVN's {table} row {key:?} is in use by the gateway {owner}")]
    Taken { table: &'static str, key: String, owner: OwnerKey },
    #[error("OVN's {table} row {key:?} belongs to the Network {owner}; choose another name")]
    NameInUse { table: &'static str, key: String, owner: OwnerKey },
    #[error(
        "OVN already has a switch {switch:?} with {found}, so it is left alone; choose another name, or give the \
         Network that subnet and gateway to adopt it"
    )]
    Unlike { switch: String, found: String },
    #[error("the switch {switch:?} still has ports attached, such as {port:?}; remove their pods first")]
    Occupied { switch: String, port: String },
    #[error("{subnet} overlaps {other} of the router's port {port:?}; choose another range")]
    Overlap { subnet: IpNet, other: IpNet, port: String },
    #[error("the plan is invalid: {0}")]
    Invalid(String),
}

/// Guarded operations that commit together or not at all.
#[derive(Debug, Default)]
pub struct Transaction {
    pub(super) owners: BTreeSet<OwnerKey>,
    /// Who has which unique key of which table once this commits.
    pub(super) claims: HashMap<(&'static str, String), OwnerKey>,
    pub(super) edits: Edits,
}

impl Transaction {
    /// Adds what turns the owner's present rows into `wanted`; on an error, adds nothing. Rows are the owner's by its
    /// key, whatever UID they carry, so `Rows::default()` removes them all. Ports that OVN lacks are left out of groups.
    ///
    /// A BFD session follows its address: it is taken from another of our owners, unless that owner came earlier in this
    /// transaction and still wants it.
    pub fn converge(&mut self, northbound: &Northbound, owner: &Owner, wanted: &Rows) -> Result<(), Obstacle> {
        if self.owners.contains(&owner.key) {
            return Err(Obstacle::Invalid(format!("{} is in this transaction twice", owner.key)));
        }
        let (edits, claims) = Draft::new(self, northbound, owner).converge(wanted)?;
        self.owners.insert(owner.key.clone());
        self.claims.extend(claims.into_iter().map(|claim| (claim, owner.key.clone())));
        self.edits.append(edits);
        Ok(())
    }

    /// For an owner whose rows are to stay as they are: removes only the BFD sessions of ports that are gone. Some
    /// releases of ovn-northd crash on such a row, and the others report it as up for ever.
    pub fn prune(&mut self, northbound: &Northbound, owner: &Owner) {
        let edits = Draft::new(self, northbound, owner).prune();
        self.edits.append(edits);
    }

    /// Whether nothing differs.
    pub fn is_empty(&self) -> bool {
        self.edits.notes.is_empty()
    }

    /// One line for each row that changes.
    pub fn describe(&self) -> Vec<String> {
        self.edits.notes.clone()
    }

    /// Every guard goes ahead of every write, because guards describe the cache, which has none of the writes.
    pub(super) fn into_operations(self, lock: Option<&'static str>) -> Vec<Operation> {
        let Edits { guards, writes, attach, detach, .. } = self.edits;
        let mut routers: BTreeMap<Uuid, (Vec<Atom>, Vec<Atom>)> = BTreeMap::new();
        for (router, policy) in attach {
            routers.entry(router).or_default().0.push(policy);
        }
        for (router, policy) in detach {
            routers.entry(router).or_default().1.push(policy.into());
        }
        let references = routers.into_iter().map(|(router, (attach, detach))| {
            let (attach, detach) = (Datum::Set(attach), Datum::Set(detach));
            let mutations = vec![Mutation::delete("policies", detach), Mutation::insert("policies", attach)];
            Operation::mutate(ROUTER, router, mutations)
        });
        let preamble = lock.map(Operation::assert_lock).into_iter().chain([Operation::comment("postern")]);
        preamble.chain(guards).chain(writes).chain(references).collect()
    }
}

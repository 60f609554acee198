//! The record of what changed in the cache.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::api::Key;

/// What changed in the cache.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Anything may have changed, and the other fields are empty.
    pub everything: bool,
    /// Those whose rows changed, BFD status included, other than by the members of a port group.
    pub owners: BTreeSet<Key>,
    /// By owner and port group, the names of the ports that joined or left. A deleted port may have none.
    pub members: BTreeMap<Key, BTreeMap<String, BTreeSet<String>>>,
    /// Logical switch ports that were added, removed or changed.
    pub ports: BTreeSet<String>,
    /// The addresses of ports that were removed, each with the name of its switch.
    pub released: BTreeSet<(String, IpAddr)>,
    /// Routers that appeared or vanished, or whose ports changed.
    pub routers: BTreeSet<String>,
    /// Whether others' ACLs changed, or networks that they may name.
    pub foreign_acls: bool,
}

/// Past this many names nobody is taking the changes, as on a standby, and `everything` stands for them.
const MOST: usize = 50_000;

impl Changes {
    pub(super) fn bound(&mut self) {
        let count =
            self.owners.len() + self.members.len() + self.ports.len() + self.released.len() + self.routers.len();
        if self.everything || count > MOST {
            *self = Self::everything();
        }
    }

    pub fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }
}

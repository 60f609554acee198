//! Switches, routers and their ports, which we read and others write.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use smallvec::SmallVec;

use super::{
    changes::Changes,
    record::{Column, toggle},
};
use ovsdb::{Change, Datum, Row, Uuid};

/// A logical switch port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// Static and dynamic addresses.
    pub addresses: Vec<IpAddr>,
    pub switch: String,
    /// The `namespace/name` of the pod that the port was made for.
    pub pod: Option<String>,
}

/// A logical router port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RouterPort {
    /// The chassis that hosts it, if it is not distributed.
    pub chassis: Option<String>,
}

/// The references in one column of a table.
#[derive(Debug, Default)]
pub(super) struct References {
    /// Pairs of a child and the number of its parent, which takes a quarter of a UUID's memory.
    by_child: BTreeSet<(Uuid, u32)>,
    by_parent: HashMap<Uuid, (u32, BTreeSet<Uuid>)>,
    parents: HashMap<u32, Uuid>,
    last_number: u32,
}

fn paired_with(pairs: &BTreeSet<(Uuid, Uuid)>, first: Uuid) -> impl Iterator<Item = Uuid> {
    pairs.range((first, Uuid::MIN)..=(first, Uuid::MAX)).map(|(_, second)| *second)
}

impl References {
    pub fn is_empty(&self) -> bool {
        self.by_child.is_empty()
    }

    pub fn parents(&self, child: Uuid) -> impl Iterator<Item = Uuid> {
        self.by_child.range((child, u32::MIN)..=(child, u32::MAX)).map(|(_, number)| self.parents[number])
    }

    pub fn children(&self, parent: Uuid) -> Vec<Uuid> {
        self.by_parent.get(&parent).into_iter().flat_map(|(_, children)| children).copied().collect()
    }

    /// Follows a change to the parent's `column`, and returns the children that came or went.
    fn apply(&mut self, parent: Uuid, column: &str, change: &mut Change) -> Vec<Uuid> {
        let children = match change {
            Change::Insert(row) | Change::Modify(row) => {
                row.remove(column).into_iter().flat_map(Datum::uuids).collect()
            }
            Change::Delete => self.children(parent),
        };
        let (number, known) = self.by_parent.entry(parent).or_insert_with(|| {
            self.last_number = self.last_number.wrapping_add(1);
            self.parents.insert(self.last_number, parent);
            (self.last_number, BTreeSet::new())
        });
        toggle(&mut self.by_child, children.iter().map(|child| (*child, *number)));
        toggle(known, children.iter().copied());
        if *change == Change::Delete {
            self.parents.remove(number);
            self.by_parent.remove(&parent);
        }
        children
    }
}

/// The `name` column of a table, in both directions. Names need not be unique.
#[derive(Debug, Default)]
pub(super) struct Names {
    by_row: HashMap<Uuid, Arc<str>>,
    by_name: HashMap<Arc<str>, SmallVec<[Uuid; 1]>>,
}

impl Names {
    pub fn name(&self, uuid: Uuid) -> Option<&str> {
        self.by_row.get(&uuid).map(Arc::as_ref)
    }

    pub fn rows(&self, name: &str) -> &[Uuid] {
        self.by_name.get(name).map_or(&[], SmallVec::as_slice)
    }

    /// Follows a change, and returns the names that the row lost or gained.
    fn apply(&mut self, uuid: Uuid, change: &mut Change) -> Vec<String> {
        let new: Option<Arc<str>> = match change {
            Change::Modify(row) if !row.contains_key("name") => return Vec::new(),
            Change::Insert(row) | Change::Modify(row) => {
                Some(row.remove("name").and_then(Datum::string).unwrap_or_default().into())
            }
            Change::Delete => None,
        };
        let old = self.by_row.remove(&uuid);
        if let Some((name, mut rows)) = old.as_ref().and_then(|old| self.by_name.remove_entry(old)) {
            rows.retain(|row| *row != uuid);
            if !rows.is_empty() {
                self.by_name.insert(name, rows);
            }
        }
        if let Some(name) = &new {
            self.by_row.insert(uuid, name.clone());
            self.by_name.entry(name.clone()).or_default().push(uuid);
        }
        old.iter().chain(&new).map(ToString::to_string).collect()
    }
}

/// What is kept of a switch port besides its name, in one string: its pod, its dynamic addresses, and each entry of its
/// addresses. OVSDB allows no NUL in a string, so that separates them.
#[derive(Debug, Default)]
struct Details(Box<str>);

impl Details {
    fn parts(&self) -> std::str::Split<'_, char> {
        self.0.split('\0')
    }

    fn pod(&self) -> Option<&str> {
        self.parts().next().filter(|pod| !pod.is_empty())
    }

    /// Returns whether anything that is kept has changed.
    fn patch(&mut self, mut row: Row) -> bool {
        let named = row.remove("external_ids").and_then(|ids| ids.string_pairs().find(|(key, _)| key == "pod"));
        if named.is_none() && row.is_empty() {
            return false;
        }
        let mut parts = self.parts().map(str::to_owned);
        let (mut pod, dynamic) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if let Some((_, named)) = named {
            pod = if named == pod { String::new() } else { named };
        }
        let dynamic = row.remove("dynamic_addresses").map_or(dynamic, |value| value.string().unwrap_or_default());
        let mut addresses: BTreeSet<String> = parts.collect();
        toggle(&mut addresses, row.remove("addresses").into_iter().flat_map(Datum::strings));
        self.0 = [pod, dynamic].into_iter().chain(addresses).collect::<Vec<_>>().join("\0").into();
        true
    }

    /// An entry is a MAC followed by addresses, or a keyword such as `router` or `dynamic`.
    fn addresses(&self) -> Vec<IpAddr> {
        let words = self.parts().skip(1).flat_map(str::split_whitespace);
        let addresses: BTreeSet<_> = words.filter_map(|word| word.split('/').next()?.parse().ok()).collect();
        addresses.into_iter().collect()
    }
}

#[derive(Debug, Default)]
pub(super) struct Switching {
    pub ports: Names,
    details: HashMap<Uuid, Details>,
    pub switches: Names,
    membership: References,
    pub qos: References,
    pub acls: References,
    /// The ports of type `router`.
    to_routers: BTreeSet<Uuid>,
    /// The same as (switch, port) pairs.
    to_routers_by_switch: BTreeSet<(Uuid, Uuid)>,
}

impl Switching {
    pub fn port(&self, uuid: Uuid) -> Option<Port> {
        let details = self.details.get(&uuid)?;
        let switch = self.membership.parents(uuid).find_map(|switch| self.switches.name(switch));
        Some(Port {
            addresses: details.addresses(),
            switch: switch.unwrap_or_default().to_owned(),
            pod: details.pod().map(str::to_owned),
        })
    }

    pub fn switches_of(&self, port: Uuid) -> impl Iterator<Item = Uuid> {
        self.membership.parents(port)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, Port)> {
        self.ports.by_row.iter().filter_map(|(uuid, name)| Some((&**name, self.port(*uuid)?)))
    }

    /// The names of a switch's ports that lead to routers.
    pub fn router_ports(&self, switch: &str) -> Vec<String> {
        self.names(self.switches.rows(switch).iter().flat_map(|it| paired_with(&self.to_routers_by_switch, *it)))
    }

    pub fn ports_on(&self, switch: &str) -> Vec<String> {
        self.names(self.switches.rows(switch).iter().flat_map(|switch| self.membership.children(*switch)))
    }

    fn names(&self, ports: impl Iterator<Item = Uuid>) -> Vec<String> {
        ports.filter_map(|port| self.ports.name(port)).map(str::to_owned).collect()
    }

    fn set_leads_to_router(&mut self, port: Uuid, leads: bool) {
        if self.to_routers.contains(&port) != leads {
            toggle(&mut self.to_routers, [port].into_iter());
            toggle(&mut self.to_routers_by_switch, self.membership.parents(port).map(|switch| (switch, port)));
        }
    }

    pub fn apply_port(&mut self, uuid: Uuid, mut change: Change, changes: &mut Changes) {
        let mut names = self.ports.apply(uuid, &mut change);
        match change {
            Change::Insert(mut row) | Change::Modify(mut row) => {
                if let Some(kind) = row.remove("type") {
                    self.set_leads_to_router(uuid, kind.string().is_some_and(|kind| kind == "router"));
                }
                if self.details.entry(uuid).or_default().patch(row) && names.is_empty() {
                    names.extend(self.ports.name(uuid).map(str::to_owned));
                }
            }
            Change::Delete => {
                self.membership.parents(uuid).for_each(|switch| self.release(uuid, switch, changes));
                self.details.remove(&uuid);
                self.set_leads_to_router(uuid, false);
            }
        }
        changes.ports.extend(names);
    }

    /// Returns the `QoS` rules that the switch gained or lost.
    pub fn apply_switch(&mut self, uuid: Uuid, mut change: Change, changes: &mut Changes) -> Vec<Uuid> {
        let mut ports = self.membership.apply(uuid, "ports", &mut change);
        let to_routers = ports.iter().filter(|port| self.to_routers.contains(port));
        toggle(&mut self.to_routers_by_switch, to_routers.map(|port| (uuid, *port)));
        for port in ports.iter().filter(|port| !self.membership.parents(**port).any(|switch| switch == uuid)) {
            self.release(*port, uuid, changes);
        }
        if !self.switches.apply(uuid, &mut change).is_empty() && matches!(change, Change::Modify(_)) {
            ports.extend(self.membership.children(uuid));
        }
        changes.ports.extend(ports.into_iter().filter_map(|port| self.ports.name(port)).map(str::to_owned));
        changes.foreign_acls |= !self.acls.apply(uuid, "acls", &mut change).is_empty();
        self.qos.apply(uuid, "qos_rules", &mut change)
    }

    /// A port's row and its switch's reference go in either order, and whichever goes first still finds the other.
    fn release(&self, port: Uuid, switch: Uuid, changes: &mut Changes) {
        if let Some((details, switch)) = self.details.get(&port).zip(self.switches.name(switch)) {
            changes.released.extend(details.addresses().into_iter().map(|address| (switch.to_owned(), address)));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Routing {
    pub routers: Names,
    pub ports: Names,
    pub policies: References,
    membership: References,
    /// The `status` column of the ports that have one.
    statuses: HashMap<Uuid, BTreeMap<String, String>>,
}

impl Routing {
    pub fn port(&self, name: &str) -> Option<RouterPort> {
        let status = self.statuses.get(self.ports.rows(name).first()?);
        Some(RouterPort { chassis: status.and_then(|status| status.get("hosting-chassis")).cloned() })
    }

    /// Returns the names of the routers that changed.
    pub fn apply_port(&mut self, uuid: Uuid, mut change: Change) -> Vec<String> {
        self.ports.apply(uuid, &mut change);
        match change {
            Change::Insert(mut row) | Change::Modify(mut row) => {
                if let Some(difference) = row.remove("status") {
                    self.statuses.entry(uuid).or_default().patch(difference);
                }
            }
            Change::Delete => drop(self.statuses.remove(&uuid)),
        }
        self.membership.parents(uuid).filter_map(|router| self.routers.name(router)).map(str::to_owned).collect()
    }

    /// Returns the names of the routers that changed, and the policies whose router did.
    pub fn apply_router(&mut self, uuid: Uuid, mut change: Change) -> (Vec<String>, Vec<Uuid>) {
        let mut policies = self.policies.apply(uuid, "policies", &mut change);
        let mut names = self.routers.apply(uuid, &mut change);
        if !names.is_empty() && matches!(change, Change::Modify(_)) {
            policies.extend(self.policies.children(uuid));
        }
        if !self.membership.apply(uuid, "ports", &mut change).is_empty() {
            names.extend(self.routers.name(uuid).map(str::to_owned));
        }
        (names, policies)
    }
}

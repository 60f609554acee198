//! The switches, routers and ports that Networks are compared with.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb::{Change, Replica, Schema, Selection, Uuid};
use parking_lot::Mutex;

use super::records::{Router, RouterPort, Switch, SwitchPort};
use crate::{
    api::Key,
    ovn::{Cache, labels::VENDOR, record::Record, table::Table},
};

/// What changed in the cache.
#[derive(Debug, Default)]
pub struct NetworkChanges {
    pub everything: bool,
    /// Switches whose ports came or went, which is the frequent change.
    pub switches: BTreeSet<String>,
}

/// The part of the northbound database that Networks depend on.
#[derive(Debug, Default)]
pub struct NetworkCache {
    pub(super) switches: Table<Switch>,
    pub(super) switch_ports: Table<SwitchPort>,
    pub(super) routers: Table<Router>,
    pub(super) router_ports: Table<RouterPort>,
    changes: Mutex<NetworkChanges>,
}

impl NetworkCache {
    /// Everyone who has rows.
    pub fn owners(&self) -> BTreeSet<Key> {
        let owners = self.switches.owners().chain(self.switch_ports.owners()).chain(self.router_ports.owners());
        owners.cloned().collect()
    }

    pub fn is_used_by_kube_ovn(&self) -> bool {
        self.switches.iter().any(|(_, switch)| switch.labels.get(VENDOR.0) == Some("kube-ovn"))
    }

    pub fn has_switch(&self, owner: &Key) -> bool {
        self.switches.has_owner(owner)
    }
}

impl Cache for NetworkCache {
    const LOCK: &'static str = "postern_networks";
    type Changes = NetworkChanges;

    fn take_changes(&self) -> NetworkChanges {
        std::mem::take(&mut self.changes.lock())
    }
}

impl Replica for NetworkCache {
    const DATABASE: &'static str = "OVN_Northbound";

    fn prepare(_: &Schema) -> Result<(Self, Selection), String> {
        let selection = BTreeMap::from([
            (Switch::TABLE, Switch::COLUMNS.to_vec()),
            (SwitchPort::TABLE, SwitchPort::COLUMNS.to_vec()),
            (Router::TABLE, Router::COLUMNS.to_vec()),
            (RouterPort::TABLE, RouterPort::COLUMNS.to_vec()),
        ]);
        let changes = Mutex::new(NetworkChanges { everything: true, ..NetworkChanges::default() });
        Ok((Self { changes, ..Self::default() }, selection))
    }

    fn apply(&mut self, table: &str, uuid: Uuid, change: Change) {
        let (changes, owners) = (self.changes.get_mut(), &mut BTreeSet::new());
        match table {
            Switch::TABLE => {
                let only_ports = matches!(&change, Change::Modify(row) if row.keys().all(|column| column == "ports"));
                self.switches.apply(uuid, change, owners);
                match self.switches.get(uuid).filter(|_| only_ports && !changes.everything) {
                    Some(switch) => drop(changes.switches.insert(switch.name.clone())),
                    None => changes.everything = true,
                }
            }
            SwitchPort::TABLE => {
                let is_peer = |ports: &Table<SwitchPort>| ports.get(uuid).is_some_and(Record::is_adoptable);
                changes.everything |= is_peer(&self.switch_ports);
                self.switch_ports.apply(uuid, change, owners);
                changes.everything |= is_peer(&self.switch_ports) || !owners.is_empty();
            }
            Router::TABLE => {
                self.routers.apply(uuid, change, owners);
                changes.everything = true;
            }
            RouterPort::TABLE => {
                self.router_ports.apply(uuid, change, owners);
                changes.everything = true;
            }
            _ => {}
        }
    }

    fn needs_reload(&self) -> bool {
        self.switch_ports.incomplete
    }
}

//! The rows of Networks, and the cache that they are compared with.
//!
//! ```text
//! Logical_Switch ── peer port ══ router port ── Logical_Router
//! ```

mod converge;
mod records;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::IpNet;
use parking_lot::Mutex;

use self::records::{Router, RouterPort, Switch, SwitchPort};
use super::{Cache, OwnerKey, record::Record, table::Table};
use crate::ovsdb::{Change, Replica, Schema, Selection, Uuid};

/// One address family of a Network: a switch and its link to the router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub switch: String,
    pub router_port: String,
    /// The router's address, with the subnet's length.
    pub gateway: IpNet,
    /// First and last addresses of what OVN must not hand out.
    pub excluded: Vec<(Ipv4Addr, Ipv4Addr)>,
}

impl Segment {
    /// OVN makes an IPv6 address from a prefix of this length and the port's MAC.
    pub const IPV6_PREFIX: u8 = 64;

    pub fn subnet(&self) -> IpNet {
        self.gateway.trunc()
    }

    /// Its rows for people, each as a title and lines.
    pub fn outline(&self, router: &str) -> [(String, Vec<String>); 3] {
        let Self { switch, router_port, gateway, .. } = self;
        let keys = self.allocation().into_iter().chain([(Switch::GATEWAY, gateway.to_string())]);
        [
            (format!("{} {switch}", Switch::TABLE), keys.map(|(key, value)| format!("{key} {value}")).collect()),
            (format!("{} {}", SwitchPort::TABLE, self.peer()), vec![format!("router-port {router_port}")]),
            (format!("{} {router_port} on {router}", RouterPort::TABLE), vec![format!("networks {gateway}")]),
        ]
    }

    /// The keys of `other_config` by which ovn-northd hands out addresses.
    fn allocation(&self) -> Vec<(&'static str, String)> {
        match self.subnet() {
            IpNet::V4(subnet) => {
                let range = |(first, last): &(_, _)| {
                    if first == last { format!("{first}") } else { format!("{first}..{last}") }
                };
                let excluded = self.excluded.iter().map(range).collect::<Vec<_>>().join(" ");
                let keys = [("subnet", subnet.to_string()), ("exclude_ips", excluded)];
                keys.into_iter().filter(|(_, value)| !value.is_empty()).collect()
            }
            IpNet::V6(subnet) if subnet.prefix_len() <= Segment::IPV6_PREFIX => {
                vec![("ipv6_prefix", subnet.network().to_string())]
            }
            IpNet::V6(_) => Vec::new(),
        }
    }

    fn peer(&self) -> String {
        format!("{}{}", SwitchPort::PEER, self.switch)
    }
}

/// What should become of one owner's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Intent {
    Keep {
        router: String,
        segments: Vec<Segment>,
    },
    Remove {
        /// Unmarked rows that match these go too.
        unmarked: Vec<Segment>,
        /// Whether a switch goes while ports are attached to it.
        force: bool,
    },
}

/// What changed in the cache.
#[derive(Debug, Default)]
pub struct Touched {
    pub everything: bool,
    /// Switches whose ports came or went, which is the frequent change.
    pub switches: BTreeSet<String>,
}

/// The part of the northbound database that Networks depend on.
#[derive(Debug, Default)]
pub struct Switchboard {
    switches: Table<Switch>,
    switch_ports: Table<SwitchPort>,
    routers: Table<Router>,
    router_ports: Table<RouterPort>,
    touched: Mutex<Touched>,
}

impl Switchboard {
    /// Everyone who has rows.
    pub fn owners(&self) -> BTreeSet<OwnerKey> {
        let owners = self.switches.owners().chain(self.switch_ports.owners()).chain(self.router_ports.owners());
        owners.map(|(key, _)| key.clone()).collect()
    }

    pub fn has_switch(&self, owner: &OwnerKey) -> bool {
        self.switches.has_owner(owner)
    }

    /// Whether the segment's switch has a port besides the router's.
    pub(crate) fn is_occupied(&self, segment: &Segment) -> bool {
        let peer = self.switch_ports.find(&segment.peer()).map(|(uuid, _)| uuid);
        let namesakes = self.switches.iter().filter(|(_, switch)| switch.name == segment.switch);
        namesakes.flat_map(|(_, switch)| &switch.ports).any(|port| Some(*port) != peer)
    }

    /// What changed since the last call.
    pub fn take_touched(&self) -> Touched {
        std::mem::take(&mut self.touched.lock())
    }
}

impl Cache for Switchboard {
    const LOCK: &'static str = "postern_networks";
}

impl Replica for Switchboard {
    const DATABASE: &'static str = "OVN_Northbound";

    fn prepare(_: &Schema) -> Result<(Self, Selection), String> {
        let selection = BTreeMap::from([
            (Switch::TABLE, Switch::COLUMNS.to_vec()),
            (SwitchPort::TABLE, SwitchPort::COLUMNS.to_vec()),
            (Router::TABLE, Router::COLUMNS.to_vec()),
            (RouterPort::TABLE, RouterPort::COLUMNS.to_vec()),
        ]);
        let touched = Mutex::new(Touched { everything: true, ..Touched::default() });
        Ok((Self { touched, ..Self::default() }, selection))
    }

    fn apply(&mut self, table: &str, uuid: Uuid, change: Change) {
        let (touched, owners) = (self.touched.get_mut(), &mut BTreeSet::new());
        match table {
            Switch::TABLE => {
                let only_ports = matches!(&change, Change::Modify(row) if row.keys().all(|column| column == "ports"));
                self.switches.apply(uuid, change, owners);
                match self.switches.get(uuid).filter(|_| only_ports && !touched.everything) {
                    Some(switch) => drop(touched.switches.insert(switch.name.clone())),
                    None => touched.everything = true,
                }
            }
            SwitchPort::TABLE => {
                let is_peer = |ports: &Table<SwitchPort>| ports.get(uuid).is_some_and(Record::is_adoptable);
                touched.everything |= is_peer(&self.switch_ports);
                self.switch_ports.apply(uuid, change, owners);
                touched.everything |= is_peer(&self.switch_ports) || !owners.is_empty();
            }
            Router::TABLE => {
                self.routers.apply(uuid, change, owners);
                touched.everything = true;
            }
            RouterPort::TABLE => {
                self.router_ports.apply(uuid, change, owners);
                touched.everything = true;
            }
            _ => {}
        }
    }

    fn needs_reload(&self) -> bool {
        self.switch_ports.incomplete
    }
}

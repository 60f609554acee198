//! A gateway pod between two networks.
//!
//! ```text
//! vpc [pod] ── [net1] pod [eth0] ── [pod] outside
//! ```
//!
//! The pod's interfaces are named the wrong way round on purpose, and it has no routes but the connected ones.

use std::fs;
use std::ops::Deref;

use agent::settings::{self, Settings, Side};

use crate::namespace::{Namespace, Process};
use crate::replica::Replica;
use crate::traffic::{Connection, Echo, ip};

/// The addresses of one family.
pub struct Family {
    pub label: &'static str,
    pub router: &'static str,
    pub internal: &'static str,
    pub external: &'static str,
    pub gateway: &'static str,
    pub server: &'static str,
    /// Two sources behind the router, and one in the pod's own subnet.
    pub sources: [&'static str; 3],
    pub networks: [&'static str; 2],
    /// Covers the whole VPC.
    private: &'static str,
}

pub const V4: Family = Family {
    label: "ipv4",
    router: "10.16.0.1",
    internal: "10.16.0.10",
    external: "198.51.100.10",
    gateway: "198.51.100.1",
    server: "203.0.113.7",
    sources: ["10.17.0.5", "10.18.0.5", "10.16.8.5"],
    networks: ["10.16.0.0/16", "198.51.100.0/24"],
    private: "10.0.0.0/8",
};

pub const V6: Family = Family {
    label: "ipv6",
    router: "fd00:10:16::1",
    internal: "fd00:10:16::10",
    external: "2001:db8:1::10",
    gateway: "2001:db8:1::1",
    server: "2001:db8:2::7",
    sources: ["fd00:10:17::5", "fd00:10:18::5", "fd00:10:16::805"],
    networks: ["fd00:10:16::/112", "2001:db8:1::/64"],
    private: "fd00::/16",
};

pub const BOTH: [&Family; 2] = [&V4, &V6];

pub fn settings(families: &[&Family]) -> Settings {
    let side = |network: &str, gateway| Side { network: network.parse().unwrap(), gateway: ip(gateway) };
    let path = |family: &&Family| settings::Path {
        internal: side(family.networks[0], family.router),
        external: side(family.networks[1], family.gateway),
    };
    Settings { families: families.iter().map(path).collect(), ..Settings::default() }
}

/// Both families, with the sources at these indexes untranslated.
pub fn untranslated(indexes: &[usize]) -> Settings {
    let sources = BOTH.iter().flat_map(|family| indexes.iter().map(|index| ip(family.sources[*index]).into()));
    Settings { untranslated: sources.collect(), ..settings(&BOTH) }
}

pub struct Rig {
    pub vpc: Namespace,
    pub outside: Namespace,
    replica: Replica,
    _echo: Echo,
}

impl Rig {
    /// The pod as the CNI plugins and the kubelet leave it, with empty settings.
    pub fn new() -> Self {
        let (vpc, replica, outside) = (Namespace::new(), Replica::new(), Namespace::new());
        let pod = &replica.pod;
        for (name, peer) in [("net1", &vpc), ("eth0", &outside)] {
            pod.ip(&format!("link add {name} type veth peer name pod netns {}", peer.path()));
            pod.ip(&format!("link set {name} up"));
            peer.ip("link set pod up");
        }
        outside.enter(|| fs::write("/proc/sys/net/ipv6/conf/pod/keep_addr_on_down", "1")).unwrap();
        for Family { router, internal, external, gateway, server, sources, networks, private, .. } in BOTH {
            let [inner, outer] = networks.map(|network| network.split_once('/').unwrap().1);
            pod.ip(&format!("address add {internal}/{inner} dev net1"));
            pod.ip(&format!("address add {external}/{outer} dev eth0"));
            vpc.ip(&format!("address add {router}/{inner} dev pod"));
            for (source, link) in sources.iter().zip(["lo", "lo", "pod"]) {
                vpc.ip(&format!("address add {source} dev {link}"));
            }
            vpc.ip(&format!("route add default via {internal}"));
            outside.ip(&format!("address add {gateway}/{outer} dev pod"));
            outside.ip(&format!("address add {server} dev lo"));
            outside.ip(&format!("route add {private} via {external}"));
        }
        Self { _echo: Echo::start(&outside), vpc, outside, replica }
    }

    /// A pod that is ready.
    pub fn serving(settings: &Settings) -> (Self, Process) {
        let rig = Self::new();
        rig.init();
        rig.configure(settings);
        let agent = rig.start();
        rig.until_ready();
        (rig, agent)
    }

    /// Makes the pod's neighbour cache hold a MAC that nobody has for an internal address.
    pub fn misdirect(&self, address: &str) {
        self.pod.ip(&format!("neighbour replace {address} dev net1 lladdr 02:00:00:00:00:99 nud permanent"));
    }

    /// Connects to the outside server.
    pub fn connect(&self, family: &Family, source: usize) -> Connection {
        Connection::open(&self.vpc, family.sources[source], family.server).unwrap()
    }
}

impl Deref for Rig {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}

//! Two replicas with an egress address of each family, between the same two networks. The VPC sends everything to the first.

use std::fs;

use agent::settings::{Egress, Peer, Settings};

use crate::namespace::{Namespace, Process, until};
use crate::replica::Replica;
use crate::rig::{BOTH, Family, settings};
use crate::traffic::{Connection, Echo, ip};

pub const SECRET: [u8; 32] = [7; 32];
pub const GATEWAY: &str = "uid";
pub const EGRESS: [&str; 2] = ["198.51.100.99", "2001:db8:1::99"];

pub struct Pair {
    pub vpc: Namespace,
    pub outside: Namespace,
    pub replicas: [Replica; 2],
    _echo: Echo,
}

/// The first replica's addresses end in 10, and the second's in 11.
pub fn of_replica(address: &str, number: usize) -> String {
    format!("{}{number}", address.strip_suffix('0').unwrap())
}

impl Pair {
    /// No agent runs yet.
    pub fn new() -> Self {
        let (vpc, outside, replicas) = (Namespace::new(), Namespace::new(), [(); 2].map(|()| Replica::new()));
        for network in [&vpc, &outside] {
            network.ip("link add pods up type bridge mcast_snooping 0");
        }
        for (name, value) in [("ipv4/ip_forward", "1"), ("ipv6/conf/all/forwarding", "1")] {
            vpc.enter(|| fs::write(format!("/proc/sys/net/{name}"), value)).unwrap();
        }
        for (number, replica) in replicas.iter().enumerate() {
            for (name, peer) in [("eth0", &vpc), ("net1", &outside)] {
                replica.pod.ip(&format!("link add {name} up type veth peer name pod{number} netns {}", peer.path()));
                peer.ip(&format!("link set pod{number} master pods up"));
            }
            fs::write(replica.file("key"), SECRET).unwrap();
        }
        for Family { router, internal, external, gateway, server, sources, networks, .. } in BOTH {
            let [inner, outer] = networks.map(|network| network.split_once('/').unwrap().1);
            for (number, Replica { pod, .. }) in replicas.iter().enumerate() {
                pod.ip(&format!("address add {}/{inner} dev eth0", of_replica(internal, number)));
                pod.ip(&format!("address add {}/{outer} dev net1", of_replica(external, number)));
            }
            vpc.ip(&format!("address add {router}/{inner} dev pods"));
            vpc.ip(&format!("address add {} dev lo", sources[0]));
            vpc.ip(&format!("route add default via {internal}"));
            outside.ip(&format!("address add {gateway}/{outer} dev pods"));
            outside.ip(&format!("address add {server} dev lo"));
        }
        Self { _echo: Echo::start(&outside), vpc, outside, replicas }
    }

    /// The first holds the addresses, and the second stands by.
    pub fn serving() -> (Self, [Process; 2]) {
        let pair = Self::new();
        let agents = [0, 1].map(|number| {
            let agent = pair.start(number);
            pair.replicas[number].until_ready();
            until("the addresses are announced", || pair.replicas[0].log().contains(&format!("{}\"]", EGRESS[1])));
            agent
        });
        (pair, agents)
    }

    /// Only the second is told of the first.
    pub fn start(&self, number: usize) -> Process {
        let first = |side: fn(&Family) -> &str| BOTH.map(|family| ip(side(family))).into();
        let peer = Peer { pod: "0".into(), internal: first(|it| it.internal), external: first(|it| it.external) };
        let peers = Vec::from_iter((number == 1).then_some(peer));
        let egress =
            Egress { gateway: GATEWAY.into(), pod: number.to_string(), addresses: EGRESS.map(ip).into(), peers };
        let replica = &self.replicas[number];
        replica.init();
        replica.configure(&Settings { egress: Some(egress), ..settings(&BOTH) });
        replica.start()
    }

    pub fn connect(&self) -> [Connection; 2] {
        let connections = BOTH.map(|family| Connection::open(&self.vpc, family.sources[0], family.server).unwrap());
        assert_eq!(connections.each_ref().map(|connection| connection.seen_as), EGRESS.map(ip));
        connections
    }

    #[track_caller]
    pub fn until_copied(&self) {
        let [holder, standby] = &self.replicas;
        // A replica's table also has a few connections of its own, which differ.
        let count = |replica: &Replica| replica.metric("connections").unwrap() / 100;
        until("the standby has the connections", || count(standby) >= count(holder) && standby.readiness().is_ok());
    }
}

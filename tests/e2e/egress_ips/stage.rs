//! A gateway with an egress address of each family and two replicas, and the flows through it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lab::{Check, Flows, Leaks, Senders};
use serde_json::{Map, Value, json};

use crate::failover::cluster::LAB;
use crate::failover::gateway::{Gateway, Replica};
use crate::failover::net::{Net, ip};
use crate::failover::scene::{Client, Scene};

pub const EGRESS: [&str; 2] = ["198.51.100.60", "2001:db8:1::60"];

pub struct Stage {
    pub flows: Flows,
    pub gateway: Gateway,
    pub client: Client,
    /// For each event: the longest stall of a UDP flow and of a TCP one, in milliseconds.
    pub stalls: Map<String, Value>,
    senders: Senders,
    leaks: Leaks,
    pub scene: Scene,
}

pub fn open_flows(client: &Client, count: usize) -> Flows {
    let ends: Vec<_> = client.iter().map(|flow| (flow.from, flow.to.ip())).collect();
    Flows::open((&client.net.0, &Net::of("outside").0), &ends, count).unwrap()
}

impl Stage {
    /// The client is on node1. `changes` is a merge patch on the spec.
    pub fn new(scene: Scene, subnet: &str, changes: &Value) -> Self {
        let egress: Vec<IpAddr> = EGRESS.map(ip).into();
        let mut spec = json!({"replicas": 2, "egressIPs": egress, "sources": [scene.select("client")]});
        json_patch::merge(&mut spec, changes);
        let gateway = scene.gateway("main", spec);
        gateway.until("it holds its sources", |status| !status.conditions.is_empty());
        let client = scene.client_with("client", subnet, json!({"spec": {"nodeName": "node1"}}));
        gateway.ready(2);
        client.until_exit_in(&egress);
        let leaks = LAB.leaks(&client.iter().map(|flow| flow.from).collect::<Vec<_>>()).unwrap();
        let senders = Net::of("outside").0.senders("external", &egress).unwrap();
        let mut flows = open_flows(&client, 1000);
        flows.prolong().unwrap();
        assert_eq!(flows.distinct_exits(), egress.into_iter().collect());
        let mut stage = Self { flows, gateway, client, stalls: Map::new(), senders, leaks, scene };
        stage.survives("nothing", 0);
        stage
    }

    /// The holder and then the others, once the gateway is Ready.
    pub fn ready(&self, count: usize) -> Vec<Replica> {
        let mut replicas = self.gateway.ready(count);
        replicas.sort_by_key(|replica| replica.held.is_empty());
        assert_eq!(replicas.iter().flat_map(|it| it.held.clone()).collect::<Vec<_>>(), EGRESS.map(ip));
        replicas
    }

    /// Asserts that no flow has broken since the last call, that nothing has left by a node, and that the outside has seen
    /// the addresses move at least so often, and never back.
    #[track_caller]
    pub fn survives(&mut self, event: &str, moves: usize) {
        let Check { broken, tcp_stall, udp_stall } = self.flows.check().unwrap();
        let senders = self.senders.take();
        println!("{event}: UDP stalled for {udp_stall:?} and TCP for {tcp_stall:?}, with {} holders", senders.len());
        let stalls = self.stalls.entry(event).or_insert_with(|| json!([]));
        stalls.as_array_mut().unwrap().push(json!({"udp": udp_stall.as_millis(), "tcp": tcp_stall.as_millis()}));
        assert!(
            broken.is_empty(),
            "{event} broke {} flows, such as {:?}",
            broken.len(),
            &broken[..broken.len().min(5)]
        );
        assert_eq!(self.leaks.packets().unwrap(), 0, "{event}");
        let is_one_by_one = senders.iter().collect::<BTreeSet<_>>().len() == senders.len();
        assert!(is_one_by_one && senders.len() > moves, "during {event} the outside saw {senders:x?}");
    }
}

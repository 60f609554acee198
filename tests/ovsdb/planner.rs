//! The planner against a real database: whatever changes and crashes came before, following them step by step ends
//! with the rows of a plan from scratch.

#[path = "../planner/kube.rs"]
mod kube;
#[path = "../planner/packet.rs"]
mod packet;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use fastrand::Rng;
use postern::{
    api::{
        Key,
        gateway::v2::Gateway,
        views::{Namespace, Pod},
    },
    egress::plan::{Fabric, Planner},
    ovn::{Ovn, Transaction},
    runtime::Inbox,
};
use serde_json::{Value, json};

use self::{
    kube::Kube,
    packet::{Fate, Packet},
};
use crate::{
    fixture::{TABLES, catch_up, session, up_after, writer},
    server::Server,
};

const GATEWAYS: [&str; 4] = ["shop/a", "shop/b", "mall/c", "mall/d"];

#[tokio::test]
async fn following_changes_and_crashes_equals_a_plan_from_scratch() {
    let mut routed = 0;
    for seed in 1..=6 {
        let mut run = Run::new(seed).await;
        for step in 1..=150 {
            run.change().await;
            if step % 5 == 0 {
                run.reconcile().await;
                assert_eq!(run.left_for_a_fresh_planner(), [""; 0], "seed {seed}, step {step}");
                routed += run.routed_packets();
            }
        }
    }
    assert!(routed > 100, "only {routed} packets met a reroute, so the runs prove little");
}

struct Run {
    rng: Rng,
    kube: Kube,
    inbox: Arc<Inbox>,
    server: Server,
    ovn: Ovn,
    planner: Planner,
    fresh: bool,
}

impl Run {
    async fn new(seed: u64) -> Self {
        let (server, kube) = (Server::start(), Kube::new());
        server.nbctl(
            "lr-add ovn-cluster -- lrp-add ovn-cluster bfd 00:00:00:00:00:01 10.16.0.1/16 -- ls-add ovn-default",
        );
        let (ovn, inbox) = (writer(&server.endpoint()).await, kube.store.subscribe());
        Self { rng: Rng::with_seed(seed), kube, inbox, server, ovn, planner: Planner::new(kube::config()), fresh: true }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn spec(&mut self) -> Value {
        let (app, team) = (json!({"app": self.pick(&["x", "y"])}), json!({"team": self.pick(&["x", "y"])}));
        let sources = [
            json!({"pods": {"podSelector": {"matchLabels": app}}}),
            json!({"pods": {"namespaceSelector": {"matchLabels": team}}}),
            json!({"cidrs": [format!("10.16.0.{}/{}", self.rng.u8(..8), self.rng.u8(29..=32))]}),
            json!({"subnets": ["batch"]}),
        ];
        json!({
            "sources": [sources[self.rng.usize(..4)], sources[self.rng.usize(..4)]],
            "destinations": {"include": [self.pick(&["0.0.0.0/0", "203.0.113.0/24", "192.0.2.0/24"])]},
            "precedence": self.rng.u8(..3),
            "balancing": self.pick(&["PerSource", "ECMP"]),
            "trafficPolicy": self.pick(&["Cluster", "Local"]),
            // `Drop` rests on the status, which this test does not write.
            "whenUnavailable": self.pick(&["DropFromCreation", "Bypass"]),
            "bfd": {"enabled": self.rng.bool()},
        })
    }

    fn port(&self, name: &str, address: &str) {
        let add = ["--may-exist", "lsp-add", "ovn-default", name, "--", "lsp-set-addresses", name];
        self.server.nbctl_with(&[&add[..], &[&format!("00:00:00:00:00:02 {address}")]].concat());
    }

    async fn change(&mut self) {
        let (index, host, label) = (self.rng.u8(..4), self.rng.u8(..8), self.pick(&["x", "y"]));
        let (gateway, replica) = (GATEWAYS[usize::from(index)], 10 * (index + 1) + host % 3);
        let (home, namespace) = (kube::key(gateway).namespace, ["shop", "mall"][usize::from(host % 2)]);
        match self.rng.u8(..24) {
            0..=3 => {
                let spec = self.spec();
                self.kube.gateway(gateway, &spec);
            }
            4 => self.kube.remove::<Gateway>(gateway),
            5..=9 => {
                self.kube.replica(gateway, replica);
                self.port(&format!("gw{replica}.{home}"), &format!("10.16.9.{replica}"));
            }
            10 => self.kube.remove::<Pod>(&format!("{home}/gw{replica}")),
            11..=13 => {
                self.kube
                    .patch::<Pod>(&format!("{namespace}/p{host}"), &json!({"metadata": {"labels": {"app": label}}}));
            }
            14..=15 => self.port(&format!("p{host}.{namespace}"), &format!("10.16.0.{host}")),
            16 => self.kube.remove::<Pod>(&format!("{namespace}/p{host}")),
            17 => drop(self.server.nbctl(&format!("--if-exists lsp-del p{host}.{namespace}"))),
            18 => self.kube.patch::<Namespace>(namespace, &json!({"metadata": {"labels": {"team": label}}})),
            19 => self.kube.node(&format!("node{}", host % 3 + 1), self.rng.u8(..3) > 0),
            20 => {
                let row = json!({"status": self.pick(&["up", "up", "down"])});
                self.server.transact(&json!([{"op": "update", "table": "BFD", "where": [], "row": row}]));
            }
            21 if host < 4 => drop(
                self.server.transact(&json!([{"op": "delete", "table": TABLES[usize::from(host % 3)], "where": []}])),
            ),
            21 => drop(self.server.nbctl("lr-policy-del ovn-cluster")),
            22 => {
                self.ovn = writer(&self.server.endpoint()).await;
                (self.planner, self.fresh) = (Planner::new(kube::config()), true);
            }
            _ if host < 3 => {
                let earlier = session(&self.ovn);
                self.server.restart();
                up_after(&self.ovn, earlier).await;
                self.ovn.fence().await.unwrap();
            }
            _ => self.kube.subnet("batch", &json!({"cidrBlock": format!("10.17.{host}.0/24")})),
        }
    }

    fn transaction(planner: &mut Planner, everything: bool, kube: &Kube, inbox: &Inbox, ovn: &Ovn) -> Transaction {
        let mut changes = ovn.take_changes();
        changes.everything |= everything;
        let (cluster, northbound, mut transaction) = (kube.store.cluster.read(), ovn.read(), Transaction::default());
        for key in planner.absorb(&inbox.take(), &changes, &cluster, &*northbound) {
            let plan = planner.plan(&key, &cluster, &*northbound);
            transaction.converge(&northbound, &plan.owner, &plan.rows.unwrap()).unwrap();
        }
        transaction
    }

    async fn reconcile(&mut self) {
        catch_up(&self.server, &self.ovn).await;
        for _ in 0..4 {
            let everything = std::mem::take(&mut self.fresh);
            let transaction = Self::transaction(&mut self.planner, everything, &self.kube, &self.inbox, &self.ovn);
            if transaction.is_empty() {
                return;
            }
            self.ovn.commit(transaction).await.unwrap();
        }
        panic!("the planner does not come to rest");
    }

    fn left_for_a_fresh_planner(&self) -> Vec<String> {
        Self::transaction(&mut Planner::new(kube::config()), true, &self.kube, &self.inbox, &self.ovn).describe()
    }

    /// Sends a packet from each pod, which also proves that no two policies of one priority match it.
    fn routed_packets(&self) -> usize {
        let northbound = self.ovn.read();
        let owners: BTreeSet<Key> = Fabric::owners(&*northbound).into_iter().collect();
        let rows: Vec<_> = owners.iter().filter_map(|key| Fabric::rows(&*northbound, key)).collect();
        let packets = (0..8).flat_map(|host: u8| {
            [[203, 0, 113, 7], [192, 0, 2, 7]].map(|destination| Packet {
                source: IpAddr::from([10, 16, 0, host]),
                destination: destination.into(),
                port: format!("p{host}.{}", ["shop", "mall"][usize::from(host % 2)]),
                node: "node.node2".into(),
                subnet: "ovn-default".into(),
            })
        });
        packets.filter(|packet| matches!(packet.fate(&rows, |hop| northbound.bfd_up("bfd", hop)), Fate::Via(_))).count()
    }
}

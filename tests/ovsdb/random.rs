//! Random changes, hand edits and crashes, followed only through `take_changes`, end as a fresh start would.
//!
//! `POSTERN_SEED` runs one chosen seed.

use std::collections::BTreeSet;

use fastrand::Rng;
use postern::ovn::{Action, Ovn, Policy, Rows, Transaction};
use serde_json::{Value, json};

use crate::{
    fixture::{POLICY, TABLES, apply, catch_up, contents, gateway, hop, owner, session, setup, up_after, writer},
    server::Server,
};

const OWNERS: [&str; 4] = ["a", "b", "c", "d"];
const STEPS: usize = 120;

#[tokio::test]
async fn incremental_convergence_equals_convergence_from_scratch() {
    let chosen = std::env::var("POSTERN_SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(1..=8, |seed| seed..=seed) {
        println!("seed {seed}");
        let mut world = World::new(seed).await;
        for step in 1..=STEPS {
            world.step().await;
            if step % 20 == 0 {
                world.settle().await;
                assert_eq!(contents(&world.server), world.fresh_start().await, "seed {seed}, step {step}");
            }
        }
    }
}

struct World {
    rng: Rng,
    server: Server,
    ovn: Ovn,
    backup: Vec<u8>,
    wanted: [Rows; 4],
    dirty: BTreeSet<usize>,
}

/// Rows of someone else, which look as much like ours as they can.
fn add_foreign_rows(server: &Server) {
    let ids = json!(["map", [["vendor", "kube-ovn"], ["vpc-egress-gateway", "shop/a"]]]);
    let policy = json!({"priority": 29001, "action": "drop", "external_ids": ids});
    server.transact(&json!([
        {"op": "insert", "table": "Address_Set", "row": {"name": "theirs", "addresses": "10.1.0.1", "external_ids": ids}},
        {"op": "insert", "table": "Port_Group", "row": {"name": "theirs", "external_ids": ids}},
        {"op": "insert", "table": "BFD", "row": {"logical_port": "lrp", "dst_ip": "10.0.0.99", "external_ids": ids}},
        {"op": "insert", "table": POLICY, "uuid-name": "p", "row": policy},
        {"op": "mutate", "table": "Logical_Router", "where": [["name", "==", "r"]],
         "mutations": [["policies", "insert", ["named-uuid", "p"]]]},
    ]));
}

fn add_port(server: &Server, name: &str) {
    server.transact(&json!([
        {"op": "insert", "table": "Logical_Switch_Port", "uuid-name": "p", "row": {"name": name}},
        {"op": "mutate", "table": "Logical_Switch", "where": [], "mutations": [["ports", "insert", ["named-uuid", "p"]]]},
    ]));
}

fn mutate(table: &str, condition: &Value, mutation: &Value) -> Value {
    json!({"op": "mutate", "table": table, "where": [condition], "mutations": [mutation]})
}

impl World {
    async fn new(seed: u64) -> Self {
        let (server, ovn) = setup().await;
        add_foreign_rows(&server);
        let backup = server.backup();
        Self { rng: Rng::with_seed(seed), server, ovn, backup, wanted: Default::default(), dirty: BTreeSet::new() }
    }

    async fn step(&mut self) {
        match self.rng.u8(..20) {
            0..=5 => self.replan(),
            6..=9 => self.edit_by_hand(),
            10..=11 => self.toggle_port(),
            12..=15 => {
                // Something may get in between the plan and its commit.
                catch_up(&self.server, &self.ovn).await;
                let (transaction, planned) = self.plan();
                if self.rng.bool() {
                    self.edit_by_hand();
                }
                match self.ovn.commit(transaction).await {
                    Err(error) if error.is_conflict() => self.dirty.extend(planned),
                    outcome => outcome.unwrap(),
                }
            }
            16 => self.backup = self.server.backup(),
            17 => self.ovn = writer(&self.server.endpoint()).await,
            _ => {
                let before = session(&self.ovn);
                if self.rng.bool() {
                    self.server.restart();
                } else {
                    self.server.restore(&self.backup);
                }
                up_after(&self.ovn, before).await;
                self.ovn.lock().await.unwrap();
            }
        }
    }

    fn plan(&mut self) -> (Transaction, Vec<usize>) {
        let changes = self.ovn.take_changes();
        for (index, rows) in self.wanted.iter().enumerate() {
            let key = &owner(OWNERS[index]).key;
            let selects_a_port = rows.port_groups.values().any(|ports| !ports.is_disjoint(&changes.ports));
            if changes.everything || selects_a_port || changes.owners.contains(key) || changes.members.contains_key(key)
            {
                self.dirty.insert(index);
            }
        }
        let mut planned = Vec::from_iter(std::mem::take(&mut self.dirty));
        self.rng.shuffle(&mut planned);
        let mut transaction = Transaction::default();
        for &index in &planned {
            transaction.converge(&self.ovn.read(), &owner(OWNERS[index]), &self.wanted[index]).unwrap();
        }
        (transaction, planned)
    }

    async fn settle(&mut self) {
        catch_up(&self.server, &self.ovn).await;
        let (transaction, _) = self.plan();
        self.ovn.commit(transaction).await.unwrap();
        assert_eq!(self.plan().0.describe(), [""; 0]);
    }

    async fn fresh_start(&self) -> Vec<String> {
        let (server, ovn) = setup().await;
        add_foreign_rows(&server);
        server.transact(
            &json!([{"op": "update", "table": "Logical_Switch", "where": [], "row": {"ports": ["set", []]}}]),
        );
        for port in self.server.select("Logical_Switch_Port") {
            add_port(&server, port["name"].as_str().unwrap());
        }
        catch_up(&server, &ovn).await;
        apply(&ovn, &OWNERS.into_iter().zip(&self.wanted).collect::<Vec<_>>()).await;
        contents(&server)
    }

    fn some<T>(&mut self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        items.into_iter().filter(|_| self.rng.bool()).collect()
    }

    fn replan(&mut self) {
        let index = self.rng.usize(..OWNERS.len());
        let name = OWNERS[index];
        self.dirty.insert(index);
        self.wanted[index] = Rows::default();
        if self.rng.u8(..6) == 0 {
            return;
        }
        // Few addresses, so that they often pass from one owner to another.
        let used: Vec<_> = self.wanted.iter().flat_map(|rows| &rows.bfd).map(|session| session.dst_ip).collect();
        let hosts = self.some((10..16).filter(|host| !used.contains(&hop(*host))));
        let mut rows = gateway(name, &hosts);
        self.rng.choice(["r", "r2"]).unwrap().clone_into(&mut rows.router);
        rows.bfd.iter_mut().for_each(|session| session.min_rx = self.rng.u32(0..2));
        for extra in self.some(0..3) {
            let networks = self.some((0..4).map(|n| format!("10.{n}.0.0/{}", 29 + n).parse().unwrap()));
            rows.address_sets.insert(format!("{name}.set{extra}"), networks.into_iter().collect());
            let ports = self.some((0..6).map(|n| format!("p{n}")));
            rows.port_groups.insert(format!("{name}.group{extra}"), ports.into_iter().collect());
            let action = Action::Reroute { next_hops: self.some((10..16).map(hop)), bfd: self.rng.bool() };
            let (priority, expression) =
                (self.rng.u16(29003..29006), format!("ip4.src[0..7] == {extra}").parse().unwrap());
            rows.policies.push(Policy { name: format!("bucket{extra}"), priority, expression, action });
        }
        self.wanted[index] = rows;
    }

    fn toggle_port(&mut self) {
        let name = format!("p{}", self.rng.u8(..6));
        match self.server.select("Logical_Switch_Port").iter().find(|port| port["name"] == name) {
            None => add_port(&self.server, &name),
            Some(port) => {
                let removal = json!(["ports", "delete", port["_uuid"]]);
                self.server.transact(&json!([mutate("Logical_Switch", &json!(["name", "==", "s"]), &removal)]));
            }
        }
    }

    fn edit_by_hand(&mut self) {
        let table = self.rng.choice(TABLES).unwrap();
        let mut rows = self.server.select(table);
        rows.retain(|row| row["external_ids"].to_string().contains(r#""postern""#));
        // UUIDs are random, so they must not decide what a seed does.
        rows.sort_by_cached_key(|row| json!([row["external_ids"], row["name"], row["dst_ip"]]).to_string());
        let Some(row) = self.rng.choice(rows) else { return };
        let this = json!(["_uuid", "==", row["_uuid"]]);
        let update = |row: Value| json!([{"op": "update", "table": table, "where": [this], "row": row}]);
        let reference =
            |router: &Value, verb| mutate("Logical_Router", router, &json!(["policies", verb, row["_uuid"]]));
        let (any, second) = (json!(["name", "!=", ""]), json!(["name", "==", "r2"]));
        let junk = format!("junk{}", self.rng.u64(..));
        self.server.transact(&match (table, self.rng.u8(..6)) {
            (POLICY, 0) => json!([reference(&any, "delete")]),
            (POLICY, 1) => json!([reference(&any, "delete"), reference(&second, "insert")]),
            (POLICY, 2) => json!([reference(&any, "insert")]),
            (POLICY, 3) => update(json!({"action": "allow", "nexthops": junk, "bfd_sessions": ["set", []]})),
            (POLICY, 4) => json!([
                {"op": "insert", "table": POLICY, "uuid-name": "twin",
                 "row": {"action": "drop", "external_ids": row["external_ids"]}},
                mutate("Logical_Router", &second, &json!(["policies", "insert", ["named-uuid", "twin"]])),
            ]),
            (_, 0) => json!([{"op": "delete", "table": table, "where": [this]}]),
            ("BFD", 1) => update(json!({"dst_ip": junk})),
            ("BFD", 2) => update(json!({"min_tx": ["set", []], "options": ["map", [["a", junk]]]})),
            ("BFD", 3) => update(json!({"status": "up"})),
            (_, 1) => update(json!({"name": junk})),
            ("Address_Set", 2 | 3) => json!([mutate(table, &this, &json!(["addresses", "insert", junk]))]),
            ("Port_Group", 2 | 3) => update(json!({"ports": ["set", []]})),
            _ => json!([mutate(table, &this, &json!(["external_ids", "insert", ["map", [["note", junk]]]]))]),
        });
    }
}

//! What a seed does to a cluster: edits, and faults that all end.

use std::{collections::BTreeMap, time::Duration};

use postern::{
    api::{
        Key, View,
        gateway::{PAUSED, v2::Gateway},
        net::Family,
        views::{Deployment, Namespace, Node, Pod, ReplicaSet, Subnet},
    },
    egress::names::RowNames,
    runtime::step::Time,
};
use serde_json::{Value, json};

use crate::{
    api_server::{key, workload},
    database::{is_posterns, text},
    holding,
    oracle::{CLIENTS, Client},
    outcome,
    workloads::{ModelNode, Workloads},
    world::World,
};

const GATEWAYS: [&str; 3] = ["shop/a", "shop/b", "mall/c"];
const EVENTS: usize = 14;

/// Runs one seed, and panics at the first violation. Returns the cluster as it ends.
pub fn run_seed(seed: u64) -> World {
    let mut world = World::new(seed, "10.16.0.0/16");
    world.run_workloads();
    world.batch = world.rng.usize(1..=3);
    world.faults.latency = world.rng.u64(..60);
    world.restart();
    world.api.subnet("batch", &json!({"namespaces": ["shop", "mall"]}));
    let spreads = std::array::from_fn(|_| world.rng.u8(..8));
    let mut script = Script { world, spreads, repairs: BTreeMap::new() };
    for client in CLIENTS {
        script.start_client(client);
    }
    for index in 0..script.world.rng.usize(1..=3) {
        script.edit_gateway(index);
    }
    script.wait(Duration::from_secs(2));
    for _ in 0..EVENTS {
        if script.world.rng.u8(..5) < 3 {
            script.edit();
        } else {
            script.fault();
        }
        let pause = script.pick(&[0, 0, 20, 100, 500, 3000, 9000]);
        script.wait(Duration::from_millis(pause));
    }
    script.wait(script.repairs.keys().next_back().map_or(Duration::ZERO, |(last, _)| *last - script.world.now));
    outcome::check(&mut script.world);
    script.world
}

type Repair = Box<dyn FnOnce(&mut World)>;

struct Script {
    world: World,
    /// Decides each gateway's balancing, which no edit changes.
    spreads: [u8; 3],
    /// By when they are due, and a number that keeps them apart.
    repairs: BTreeMap<(Time, u32), Repair>,
}

fn workloads(world: &mut World) -> &mut Workloads {
    world.workloads.as_mut().unwrap()
}

fn remove_client(client: Client, world: &mut World) {
    world.api.remove::<Pod>(&client.key().to_string());
    world.ovn.remove_port(&client.port());
    // A transaction under way was planned for this pod, not for one that takes its name with other labels.
    world.excuse_leaks_of(|flow| flow.0 == client);
    world.accept_rows();
}

impl Script {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.world.rng.usize(..choices.len())]
    }

    fn say(&self, what: impl std::fmt::Debug) {
        self.world.log(|| format!("== {what:?}"));
    }

    fn wait(&mut self, duration: Duration) {
        let end = self.world.now + duration;
        while let Some(entry) = self.repairs.first_entry().filter(|entry| entry.key().0 <= end) {
            self.world.run_for(entry.key().0 - self.world.now);
            self.world.log(|| "== a fault ends".into());
            entry.remove()(&mut self.world);
        }
        self.world.run_for(end - self.world.now);
    }

    /// Has the fault that is just beginning end.
    fn later(&mut self, repair: impl FnOnce(&mut World) + 'static) {
        let end = self.world.now + Duration::from_millis(self.pick(&[200, 1500, 7000, 15_000, 40_000]));
        self.repairs.insert((end, self.world.rng.u32(..)), Box::new(repair));
    }

    fn start_client(&mut self, client: Client) {
        let (key, app) = (client.key().to_string(), self.pick(&["x", "y", "z"]));
        self.say((&key, app));
        let labels = json!({"app": app});
        if !self.world.api.get::<Pod>(&key).is_null() {
            return self.world.api.patch::<Pod>(&key, &json!({"metadata": {"labels": labels}}));
        }
        if !self.world.api.create_pod(&key, &labels) {
            holding::assert_not_selected(client, &self.world.api.cluster);
        }
        self.world.ovn.add_port(&client.port(), client.subnet(), &client.address().to_string(), Some(&key));
        let annotations = json!({
            "ovn.kubernetes.io/allocated": "true",
            "ovn.kubernetes.io/ip_address": client.address(),
            "ovn.kubernetes.io/logical_switch": client.subnet(),
        });
        self.world.api.patch::<Pod>(&key, &json!({"metadata": {"annotations": annotations}}));
        self.world.accept_rows();
    }

    /// Deletes a client with a grace period.
    fn terminate_client(&mut self, client: Client) {
        let key = client.key().to_string();
        if !self.world.api.get::<Pod>(&key).is_null() {
            self.say(("terminate", client));
            self.world.api.terminate::<Pod>(&key);
            self.later(move |world| remove_client(client, world));
        }
    }

    fn source(&mut self) -> Value {
        let (value, first) = (self.pick(&["x", "y"]), self.pick(&[16, 18]));
        let except = json!([{"podSelector": {"matchLabels": {"app": value}}}]);
        match self.world.rng.u8(..12) {
            10 => json!({"subnets": ["batch"], "except": except}),
            11 => json!({"pods": {"namespaceSelector": {}}, "except": except}),
            0..=4 => json!({"pods": {"podSelector": {"matchLabels": {"app": value}}}}),
            5 => json!({"pods": {"namespaceSelector": {"matchLabels": {"team": value}}}}),
            6 => json!({"cidrs": [format!("10.16.0.{first}/31")]}),
            7 => json!({"subnets": ["batch"]}),
            _ => json!({"subnets": ["late"]}),
        }
    }

    /// Creates a gateway, or changes one part of it. No webhook stands in the way.
    fn edit_gateway(&mut self, index: usize) {
        let (name, spread) = (GATEWAYS[index], self.spreads[index]);
        let ips = self
            .pick(&[None, None, Some(20), Some(30)])
            .map(|first| [0, 1, 2].map(|at| format!("198.51.100.{}", first + at)));
        let parts = [
            json!({"sources": [self.source(), self.source()]}),
            json!({"sources": [self.source()]}),
            json!({"destinations": {"include": [self.pick(&["192.0.0.0/4", "192.0.0.0/4", "203.0.113.0/24", "192.0.2.0/24"])]}}),
            json!({"destinations": {"ports": self.pick(&[None, None, Some(443), Some(80)]).map(|port| [json!({"port": port})])}}),
            json!({"destinations": {"otherwise": self.pick(&[None, None, None, Some("Drop")]), "exclude": ["198.18.0.1"]}}),
            json!({"precedence": self.world.rng.u8(..3)}),
            json!({"replicas": self.pick(&[0, 1, 1, 2, 2, 2, 3])}),
            json!({"whenUnavailable": self.pick(&["Drop", "DropFromCreation", "DropFromCreation", "Bypass"])}),
            json!({"bfd": {"enabled": self.world.rng.bool()}}),
            json!({"external": {"ips": ips}}),
        ];
        let mut spec = json!({});
        if self.world.api.get::<Gateway>(name).is_null() {
            spec = json!({"balancing": if spread == 0 { "ECMP" } else { "PerSource" }, "trafficPolicy": if spread == 1 { "Local" } else { "Cluster" }});
            let skipped = self.world.rng.usize(..2);
            parts
                .iter()
                .enumerate()
                .filter(|(at, _)| *at != skipped)
                .for_each(|(_, part)| json_patch::merge(&mut spec, part));
        } else if self.world.rng.u8(..12) == 0 {
            spec["sources"] = json!([{"cidrs": ["10.0.0.0/33"]}]);
        } else {
            spec.clone_from(&parts[self.world.rng.usize(..parts.len())]);
        }
        if spec["sources"].as_array().is_some_and(|all| all.iter().all(|source| source["subnets"][0] == "late")) {
            workloads(&mut self.world).without_sources.insert(key(name));
        }
        self.say((name, spec.to_string()));
        self.world.api.gateway(name, &spec);
    }

    fn some_replica(&mut self) -> Option<Key> {
        let pods: Vec<Key> = workloads(&mut self.world).pods.keys().cloned().collect();
        self.world.rng.choice(pods)
    }

    fn edit(&mut self) {
        let (index, client, value) = (self.world.rng.usize(..3), self.pick(&CLIENTS), self.pick(&["x", "y"]));
        let (name, choice) = (GATEWAYS[index], self.world.rng.u8(..28));
        let exists = !self.world.api.get::<Gateway>(name).is_null();
        match choice {
            0..=7 => self.edit_gateway(index),
            8..=12 => self.start_client(client),
            13 | 24..=26 => {
                self.say(("delete", client));
                remove_client(client, &mut self.world);
                if choice != 13 {
                    self.start_client(client);
                }
            }
            14 => {
                self.say(("team", client.key().namespace, value));
                self.world
                    .api
                    .patch::<Namespace>(&client.key().namespace, &json!({"metadata": {"labels": {"team": value}}}));
            }
            15..=17 => {
                let Some(pod) = self.some_replica() else { return };
                self.say(("delete", &pod));
                self.world.workloads.as_mut().unwrap().delete(&pod, &mut self.world.api, self.world.now);
            }
            18 | 19 | 27 if exists => {
                self.say(("delete", name, if choice == 18 { "by force" } else { "" }));
                let finalizers = if choice == 18 { json!({"finalizers": null}) } else { json!({}) };
                self.world.api.patch::<Gateway>(name, &json!({"metadata": finalizers}));
                self.world.api.terminate::<Gateway>(name);
                self.trouble(|gateway| *gateway == key(name));
                let pause = self.pick(&[0, 0, 500, 3000]);
                self.wait(Duration::from_millis(pause));
                for client in CLIENTS.into_iter().filter(|it| choice == 27 && it.0 % 2 == client.0 % 2) {
                    self.terminate_client(client);
                }
            }
            20 | 21 if exists => {
                let paused =
                    self.world.api.get::<Gateway>(name)["metadata"]["annotations"][PAUSED].is_null().then_some("true");
                self.say(("pause", name, paused));
                self.world.api.patch::<Gateway>(name, &json!({"metadata": {"annotations": {PAUSED: paused}}}));
            }
            _ if self.world.api.get::<Subnet>("late").is_null() => {
                self.say("the subnet late appears in another VPC");
                self.world.api.subnet("late", &json!({"cidrBlock": "10.18.0.0/24", "vpc": "other"}));
            }
            _ => {
                self.say("the subnet late goes");
                self.world.api.remove::<Subnet>("late");
            }
        }
    }

    /// Excuses the controller for whatever it does to these gateways' present pods.
    fn trouble(&mut self, is_chosen: impl Fn(&Key) -> bool) {
        workloads(&mut self.world)
            .pods
            .values_mut()
            .filter(|pod| is_chosen(&pod.gateway))
            .for_each(|pod| pod.was_troubled = true);
    }

    fn fault(&mut self) {
        match self.world.rng.u8(..20) {
            choice @ 0..=4 => self.controller_fault(choice),
            choice @ 5..=10 => self.backend_fault(choice),
            choice @ 11..=16 => self.node_fault(choice),
            _ => self.edit_by_hand(),
        }
    }

    fn controller_fault(&mut self, choice: u8) {
        let now = self.world.now;
        match choice {
            0 | 1 => {
                self.say("the leader crashes");
                self.world.controllers.clear();
                if choice == 0 { self.world.elect() } else { self.later(World::restart) }
            }
            2 => {
                let resumes = now + Duration::from_millis(self.pick(&[0, 300, 4000]));
                self.say(("two leaders; the old one resumes at", resumes));
                for old in self.world.controllers.values_mut().filter(|it| it.ends.is_none()) {
                    (old.suspended_until, old.ends) = (resumes, Some(resumes + Duration::from_secs(2)));
                }
                self.world.elect();
            }
            _ => {
                let kind = self
                    .pick(&[Gateway::KIND, Pod::KIND, Node::KIND, Deployment::KIND, ReplicaSet::KIND, Subnet::KIND])
                    .name;
                let delay = Duration::from_millis(self.pick(&[100, 1000, 60_000]));
                self.say(("a stale watch", kind, delay));
                let set = move |world: &mut World, delay| {
                    world
                        .controllers
                        .values_mut()
                        .filter_map(|it| it.watches.get_mut(kind))
                        .for_each(|watch| watch.1 = delay);
                };
                set(&mut self.world, delay);
                self.later(move |world| set(world, Duration::ZERO));
            }
        }
    }

    fn backend_fault(&mut self, choice: u8) {
        let (what, set): (_, fn(&mut World, bool)) = match choice {
            5 => ("OVN is unreachable", |world, on| world.faults.is_ovn_unreachable = on),
            6 => ("OVN refuses writes", |world, on| world.faults.ovn_refuses = on),
            7 if self.world.rng.bool() => ("OVN answers no transaction", |world, on| world.faults.ovn_hangs = on),
            7 => ("ovn-northd is down", |world, on| world.ovn.is_northd_down = on),
            8 => ("the API server refuses writes", |world, on| world.faults.api_refusals = 60 * u8::from(on)),
            9 => ("replies are lost", |world, on| world.faults.lost_replies = 30 * u8::from(on)),
            _ => return self.foreign_row(),
        };
        self.say(what);
        set(&mut self.world, true);
        self.later(move |world| set(world, false));
    }

    /// Someone else takes a name that a gateway needs, or may need.
    fn foreign_row(&mut self) {
        let names = RowNames::of(&key(self.pick(&GATEWAYS)));
        let name = if self.world.rng.bool() { names.sources(Family::V4) } else { names.destinations(Family::V4) };
        if self.world.ovn.database.rows("Address_Set").all(|(_, row)| text(row, "name") != name) {
            self.say(("a foreign row", &name));
            self.world.ovn.edit(json!([{"op": "insert", "table": "Address_Set", "row": {"name": name}}]));
            self.later(move |world| {
                world.ovn.edit(json!([{"op": "delete", "table": "Address_Set", "where": [["name", "==", name]]}]));
            });
        }
    }

    fn node_fault(&mut self, choice: u8) {
        let (node, now) = (self.world.rng.usize(..3), self.world.now);
        match choice {
            11 | 12 if workloads(&mut self.world).nodes[node].kubelet_stopped.is_none() => {
                let is_off = choice == 11;
                self.say((if is_off { "a node loses power" } else { "a kubelet stops" }, node + 1));
                workloads(&mut self.world).nodes[node] =
                    ModelNode { is_off, kubelet_stopped: Some(now), probing_until: now };
                self.world.ovn.chassis[node].is_dead = is_off;
                self.later(move |world| {
                    workloads(world).nodes[node] =
                        ModelNode { probing_until: world.now + Duration::from_secs(2), ..ModelNode::default() };
                    world.ovn.chassis[node].is_dead = false;
                });
            }
            13 => {
                let delay = Duration::from_millis(self.pick(&[300, 3000, 8000]));
                self.say(("a slow node", node + 1, delay));
                self.world.ovn.chassis[node].delay = delay;
                self.later(move |world| world.ovn.chassis[node].delay = Duration::ZERO);
            }
            _ => {
                let Some(pod) = self.some_replica() else { return };
                self.say((if choice == 14 { "marked for eviction" } else { "an agent cannot forward" }, &pod));
                let set = move |world: &mut World, on| {
                    if choice == 14 && world.api.cluster.pods.get(&pod).is_some() {
                        world.api.condition(&pod.to_string(), "DisruptionTarget", on);
                    } else if let Some(model) = workloads(world).pods.get_mut(&pod) {
                        model.is_agent_broken = on;
                    }
                };
                set(&mut self.world, true);
                self.later(move |world| set(world, false));
            }
        }
    }

    fn edit_by_hand(&mut self) {
        let table = self.pick(&["Logical_Router_Policy", "Port_Group", "Address_Set", "BFD", "Deployment"]);
        if table == "Deployment" {
            let name = workload(self.pick(&GATEWAYS));
            if !self.world.api.get::<Deployment>(&name).is_null() {
                self.say(("scale by hand", &name));
                self.world.api.patch::<Deployment>(&name, &json!({"spec": {"replicas": 3}}));
            }
            return;
        }
        let ours: Vec<_> = self.world.ovn.database.rows(table).filter(|(_, row)| is_posterns(row)).collect();
        let Some((uuid, row)) = self.world.rng.choice(ours) else { return };
        self.say(("remove by hand", table, row));
        let this = json!([["_uuid", "==", ["uuid", uuid]]]);
        let operation = match table {
            "Logical_Router_Policy" => {
                json!({"op": "mutate", "table": "Logical_Router", "where": [], "mutations": [["policies", "delete", ["uuid", uuid]]]})
            }
            "Port_Group" if self.world.rng.bool() => {
                json!({"op": "update", "table": table, "where": this, "row": {"ports": ["set", []]}})
            }
            _ => json!({"op": "delete", "table": table, "where": this}),
        };
        self.world.ovn.edit(json!([operation]));
        self.world.accept_rows();
        self.world.excuse_leaks();
        self.trouble(|_| true);
    }
}

//! The virtual clock, and the network between the controllers and the model, which delays, refuses and loses.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use fastrand::Rng;
use postern::{
    api::{ApiWrite, Key, Verb, WriteError, views::AgentConfig},
    egress::{Config, EgressReply, EgressRequest},
    ovn::{Cache, Error, Northbound},
    runtime::step::{Finished, LockError, OvnReply, OvnRequest, Time, Write},
};
use serde_json::Value;

use crate::{
    api_server::ApiServer,
    controller::Controller,
    holding::{self, WEBHOOKS},
    invariants::{Snapshot, assert_no_foreign_change},
    oracle::{self, CLIENTS, Flow},
    ovn::Ovn,
    workloads::Workloads,
};

/// The model and the controllers take turns on this grid, so that changes come in batches as they do in life.
const TICK: Duration = Duration::from_millis(20);
/// The controller's own time limit for a chassis, less the time for word to get back.
const CHASSIS_IN_TIME: Duration = Duration::from_millis(3500);

/// What is wrong with the network just now. The chances are in percent.
#[derive(Default)]
pub struct Faults {
    pub is_ovn_unreachable: bool,
    pub ovn_refuses: bool,
    /// It answers echoes and no transaction.
    pub ovn_hangs: bool,
    pub api_refusals: u8,
    pub lost_replies: u8,
    /// The priority class for which the API server refuses a pod.
    pub missing_priority_class: Option<&'static str>,
    /// The longest that a request takes, in milliseconds.
    pub latency: u64,
}

enum Message {
    Api(Key, ApiWrite),
    /// Each with the session that it was sent in.
    Lock(Option<u64>),
    Commit(Option<u64>, Vec<Value>, BTreeSet<Flow>),
    Probe(String),
    Reply(Finished<EgressReply>),
}

pub struct World {
    pub api: ApiServer,
    pub ovn: Ovn,
    pub config: Config,
    pub faults: Faults,
    pub now: Time,
    /// What the controllers have written, in words.
    pub written: Vec<String>,
    /// Their events, each as `object reason: message`.
    pub events: Vec<String>,
    pub(crate) last_write: Time,
    /// Without these, a test makes the pods itself.
    pub(crate) workloads: Option<Workloads>,
    /// By a serial number. The last holds the Lease.
    pub(crate) controllers: BTreeMap<u64, Controller>,
    pub(crate) rng: Rng,
    pub(crate) batch: usize,
    serial: u64,
    /// By when they arrive, each with its controller.
    messages: BTreeMap<(Time, u64), (u64, Message)>,
    /// The session that holds OVN's lock.
    lock: Option<u64>,
    snapshot: Snapshot,
    /// The rows as they were when ovn-northd stopped, while it is down.
    southbound: Option<Snapshot>,
    /// The value of `nb_cfg` at which each address last became a next hop.
    hop_added: BTreeMap<IpAddr, i64>,
    /// When a chassis was last dead, or too slow to tell from dead.
    chassis_failed: Option<Time>,
    is_verbose: bool,
}

impl World {
    /// `default_cidrs` are those of `ovn-default`.
    pub fn new(seed: u64, default_cidrs: &str) -> Self {
        let mut world = Self {
            api: ApiServer::new(default_cidrs),
            ovn: Ovn::new(),
            config: Config {
                agent: AgentConfig { image: "postern:1".into(), ..AgentConfig::default() },
                hold_webhooks: Some(WEBHOOKS.into()),
                ..Config::default()
            },
            faults: Faults::default(),
            now: Time::default(),
            written: Vec::new(),
            events: Vec::new(),
            last_write: Time::default(),
            workloads: None,
            controllers: BTreeMap::new(),
            rng: Rng::with_seed(seed),
            batch: 32,
            serial: 0,
            messages: BTreeMap::new(),
            lock: None,
            snapshot: Snapshot::default(),
            southbound: None,
            hop_added: BTreeMap::new(),
            chassis_failed: None,
            is_verbose: std::env::var_os("SEED").is_some(),
        };
        world.api.install_webhooks();
        world.restart();
        world
    }

    /// From now on Deployments get pods, and the invariants are checked at every write.
    pub fn run_workloads(&mut self) {
        self.workloads = Some(Workloads::default());
    }

    /// The leader crashes, and another takes over. What it had sent still arrives.
    pub fn restart(&mut self) {
        self.controllers.clear();
        self.elect();
    }

    pub(crate) fn elect(&mut self) {
        self.serial += 1;
        self.controllers
            .insert(self.serial, Controller::new(self.config.clone(), self.rng.u64(..), self.batch, self.now));
    }

    pub(crate) fn log(&self, line: impl FnOnce() -> String) {
        if self.is_verbose {
            println!("{:8.2?} {}", self.now.0, line());
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            let due = self.tick().unwrap_or(end);
            self.now = due.max(self.now + TICK).min(end);
            self.api.now = self.now;
        }
    }

    /// Lets ovn-northd react, and nothing else.
    pub fn run_northd(&mut self) {
        self.ovn.advance(self.now);
    }

    /// Gives everyone a turn, and returns when someone needs the next.
    fn tick(&mut self) -> Option<Time> {
        let (now, before) = (self.now, (self.api.revision, self.ovn.updates.len()));
        self.southbound =
            self.ovn.is_northd_down.then(|| self.southbound.take().unwrap_or_else(|| self.snapshot.clone()));
        self.controllers.retain(|_, controller| controller.ends.is_none_or(|end| now < end));
        while let Some(entry) = self.messages.first_entry().filter(|entry| entry.key().0 <= now) {
            let (controller, message) = entry.remove();
            self.deliver(controller, message);
        }
        self.connect();
        let (mut due, updates) = (Vec::new(), self.ovn.updates.len());
        due.extend(self.workloads.as_mut().and_then(|workloads| workloads.advance(&mut self.api, &mut self.ovn, now)));
        due.extend(self.ovn.advance(now));
        if self.ovn.updates[updates..].iter().flatten().any(|changed| changed.table != "NB_Global") {
            self.check(None);
        }
        if self.ovn.chassis.iter().any(|chassis| chassis.is_dead || chassis.delay > CHASSIS_IN_TIME) {
            self.chassis_failed = Some(now);
        }
        for id in self.controllers.keys().copied().collect::<Vec<_>>() {
            if self.controllers[&id].next_due(&self.api, &self.ovn, now).is_some_and(|due| due <= now) {
                self.step(id);
            }
            due.extend(self.controllers[&id].next_due(&self.api, &self.ovn, now));
        }
        due.extend((before != (self.api.revision, self.ovn.updates.len())).then_some(now));
        due.into_iter().chain(self.messages.keys().next().map(|(at, _)| *at)).min()
    }

    fn connect(&mut self) {
        for controller in
            self.controllers.values_mut().filter(|it| it.session.is_some() == self.faults.is_ovn_unreachable)
        {
            if self.faults.is_ovn_unreachable {
                controller.set_session(None, self.now);
            } else {
                self.serial += 1;
                controller.connect(self.serial, &self.ovn, self.rng.bool(), self.now);
            }
        }
    }

    fn step(&mut self, id: u64) {
        let controller = self.controllers.get_mut(&id).unwrap();
        let session = controller.session;
        for write in controller.step(&self.api, &self.ovn, session.is_some() && session == self.lock, self.now) {
            let message = match write {
                Write::Api(key, write) => {
                    self.record(id, format!("{key}: {write}"));
                    self.log(|| format!("    {:.400}", write.body.to_string()));
                    let is_checked = write.verb == Verb::Ungate && self.workloads.is_some();
                    if let Some(client) = CLIENTS.into_iter().find(|it| is_checked && it.key() == write.key) {
                        let southbound = self.southbound.as_ref().unwrap_or(&self.snapshot);
                        holding::assert_routed(client, &self.controllers[&id].cluster, southbound);
                    }
                    Message::Api(key, write)
                }
                Write::Backend(EgressRequest::Ovn(OvnRequest::Lock)) => Message::Lock(session),
                Write::Backend(EgressRequest::Ovn(OvnRequest::Commit(transaction))) => {
                    self.record(id, format!("write rows: {}", transaction.describe().join("; ")));
                    let operations = transaction.into_operations(Some(Northbound::LOCK));
                    let operations = serde_json::from_slice(&serde_json::to_vec(&operations).unwrap()).unwrap();
                    let Controller { cluster, terminating, .. } = &self.controllers[&id];
                    Message::Commit(session, operations, oracle::guarded(cluster, terminating, &self.ovn))
                }
                Write::Backend(EgressRequest::ListWarnings(key, _)) => {
                    Message::Reply(Finished::Backend(EgressReply::Warnings(key, None)))
                }
                // No pod of this model has a log. A case that needs a report writes the annotation.
                Write::Backend(EgressRequest::AwaitReport(..)) | Write::Preview(..) => continue,
                Write::Backend(EgressRequest::ProbeWebhooks(revision)) => Message::Probe(revision),
                Write::Backend(EgressRequest::TryPod(key, pod)) => {
                    let missing =
                        self.faults.missing_priority_class.filter(|it| pod["spec"]["priorityClassName"] == *it);
                    let result = missing.map_or(Ok(()), |name| Err(format!("no PriorityClass with name {name}")));
                    Message::Reply(Finished::Backend(EgressReply::PodTried(key, result)))
                }
                Write::Event(it) => {
                    self.events.push(format!("{} {}: {}", it.key, it.notice.reason, it.notice.message));
                    continue;
                }
            };
            let delay = Duration::from_millis(self.rng.u64(..=self.faults.latency));
            self.send(id, message, delay);
        }
    }

    fn record(&mut self, controller: u64, write: String) {
        self.log(|| format!("controller {controller}: {write}"));
        self.written.push(write);
        self.last_write = self.now;
    }

    fn send(&mut self, controller: u64, message: Message, delay: Duration) {
        self.serial += 1;
        self.messages.insert((self.now + delay, self.serial), (controller, message));
    }

    fn deliver(&mut self, id: u64, message: Message) {
        let is_lost = self.rng.u8(..100) < self.faults.lost_replies;
        let (reply, delay) = match message {
            Message::Reply(reply) => {
                // The pause before a retry begins only now.
                if matches!(reply, Finished::Api(.., Err(WriteError::NoAnswer))) {
                    self.last_write = self.now;
                }
                if let Some(controller) = self.controllers.get_mut(&id) {
                    controller.results.push(reply);
                }
                return;
            }
            Message::Api(key, write) => {
                let refusal =
                    (self.rng.u8(..100) < self.faults.api_refusals).then(|| WriteError::Refused("etcd is full".into()));
                let result = refusal.map_or_else(|| self.write(id, &write), Err);
                if is_lost {
                    (Finished::Api(key, write, Err(WriteError::NoAnswer)), 15)
                } else {
                    (Finished::Api(key, write, result), 0)
                }
            }
            Message::Probe(revision) => {
                (Finished::Backend(EgressReply::WebhooksProbed(self.api.probe_webhooks(&revision))), 0)
            }
            Message::Lock(session) => (ovn_reply(OvnReply::Locked(self.take_lock(id, session))), 0),
            Message::Commit(..) if self.faults.ovn_hangs => return self.send(id, message, Duration::from_secs(1)),
            Message::Commit(session, operations, guarded) => {
                let mut result = self.commit(session, operations, &guarded);
                // A reply is lost only with its connection.
                if let Some(controller) = self.controllers.get_mut(&id).filter(|it| is_lost || it.session != session) {
                    controller.set_session(controller.session.filter(|_| !is_lost), self.now);
                    result = Err(Error::Interrupted);
                }
                self.log(|| format!("    the transaction of controller {id}: {result:?}"));
                (ovn_reply(OvnReply::Committed(result)), 0)
            }
        };
        self.send(id, Message::Reply(reply), Duration::from_secs(delay));
    }

    fn take_lock(&mut self, id: u64, session: Option<u64>) -> Result<(), LockError> {
        if session.is_none() || self.controllers.get(&id).is_none_or(|controller| controller.session != session) {
            return Err(Error::Interrupted.into());
        }
        self.lock = session;
        self.controllers.values_mut().for_each(|controller| controller.wake_at(self.now));
        let leads = self.controllers.keys().next_back() == Some(&id);
        if leads { Ok(()) } else { Err(LockError::Unconfirmed("the Lease is another's".into())) }
    }

    fn commit(&mut self, session: Option<u64>, operations: Vec<Value>, guarded: &BTreeSet<Flow>) -> Result<(), Error> {
        if session != self.lock {
            return Err(Error::NotLockOwner);
        }
        if self.faults.ovn_refuses {
            return Err(Error::Refused { what: "the transaction".into(), reason: "I/O error".into() });
        }
        self.ovn.transact(operations)?;
        assert_no_foreign_change(self.ovn.updates.last().unwrap());
        self.check(Some(guarded));
        Ok(())
    }

    /// Compares the rows with those at the last check. `guarded` is given for a transaction of Postern's.
    fn check(&mut self, guarded: Option<&BTreeSet<Flow>>) {
        let Some(workloads) = &self.workloads else { return };
        let after = Snapshot::new(&self.ovn);
        self.snapshot.assert_sources_stay(&after, &self.api.cluster, workloads);
        if let Some(guarded) = guarded {
            self.snapshot.assert_no_leak(&after, guarded);
            self.snapshot.assert_hops_stay(&after, &self.api.cluster, workloads);
        }
        for pod in workloads
            .pods
            .values()
            .filter(|it| after.has_hop(&it.gateway, it.address()) && !self.snapshot.has_hop(&it.gateway, it.address()))
        {
            self.hop_added.insert(pod.address(), self.ovn.northbound.sequence().unwrap().requested);
        }
        self.snapshot = after;
    }

    /// A transaction under way may count on a row that has just been removed by hand.
    pub(crate) fn excuse_leaks(&mut self) {
        self.excuse_leaks_of(|_| true);
    }

    pub(crate) fn excuse_leaks_of(&mut self, is_excused: impl Fn(&Flow) -> bool) {
        for (_, message) in self.messages.values_mut() {
            if let Message::Commit(.., guarded) = message {
                guarded.retain(|flow| !is_excused(flow));
            }
        }
    }

    /// Takes the rows as they are, after an edit that Postern is not to blame for.
    pub(crate) fn accept_rows(&mut self) {
        self.snapshot = Snapshot::new(&self.ovn);
    }

    fn write(&mut self, id: u64, write: &ApiWrite) -> postern::api::WriteResult {
        let pod = self.workloads.as_ref().and_then(|workloads| Some((workloads, workloads.pods.get(&write.key)?)));
        if let Some((workloads, pod)) = pod.filter(|_| self.controllers.keys().next_back() == Some(&id)) {
            let could_tell = self.chassis_failed.is_none_or(|at| self.now > at + Duration::from_secs(20));
            // Its successor gets its address, and two agents would answer for it.
            let is_alive = pod.node.is_some_and(|node| !workloads.nodes[node].is_off);
            assert!(
                !(write.verb == Verb::ForceDelete && is_alive && could_tell),
                "{} is removed while it runs",
                write.key
            );
            if write.verb == Verb::Condition
                && write.body["status"]["conditions"][0]["status"] == "True"
                && could_tell
                && !pod.has_served
            {
                let added = self.hop_added.get(&pod.address()).copied().unwrap_or_default();
                assert!(
                    self.ovn.chassis.iter().all(|it| it.installed >= added),
                    "{} serves before every node sends to it",
                    write.key
                );
            }
        }
        self.api.write(write)
    }
}

fn ovn_reply(reply: OvnReply) -> Finished<EgressReply> {
    Finished::Backend(EgressReply::Ovn(reply))
}

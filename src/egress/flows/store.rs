//! The recent records of every gateway, its figures by namespace, and which records have yet to be written out.
//!
//! Every replica of the controller keeps its own, so that any can answer, and a new leader knows where the last one stopped.

use std::{
    collections::{BTreeMap, VecDeque},
    net::IpAddr,
    sync::Arc,
};

use agent::flows::{Batch, Header};

use super::{
    Nanoseconds, Record, SECOND,
    connections::{Connections, Context, Growth},
};
use crate::api::Key;

/// A gateway's figures name at most so many namespaces, and the others share a label.
const MOST_NAMESPACES: usize = 100;
const OTHERS: &str = "(other)";
const NO_POD: &str = "(none)";
/// However many the other gateways have, one may keep so many connections open.
const LEAST_OPEN: usize = 1000;
/// So many records are searched for the connection of a late packet.
const LATEST: usize = 5000;
/// By then the Lease has found a new holder, so what no acknowledgement covers was written by a leader that lived on.
const LONGEST_DOUBT: Nanoseconds = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Agent,
    Stdout,
    Otlp,
}

impl Loss {
    pub const ALL: [(Self, &str); 3] = [(Self::Agent, "agent"), (Self::Stdout, "stdout"), (Self::Otlp, "otlp")];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub connections: u64,
    /// Outbound and inbound.
    pub bytes: [u64; 2],
}

#[derive(Debug)]
pub struct GatewayFlows {
    pub by_namespace: BTreeMap<String, Totals>,
    pub recorded: u64,
    /// By [`Loss`].
    pub lost: [u64; 3],
    /// The pods that cannot be read, by replica, each with the cause.
    pub unread: BTreeMap<u64, String>,
    pub(super) connections: Connections,
    /// In the order of their numbers.
    pub(super) records: VecDeque<(u64, Arc<Record>)>,
    /// Records that ended up to this time may be missing.
    pub(super) forgotten_until: Option<Nanoseconds>,
}

/// Records that a leader may not have written.
#[derive(Debug)]
struct Unwritten {
    /// The agent's run, and the batch that completed them.
    batch: Option<(u64, u64)>,
    since: Nanoseconds,
    record: Arc<Record>,
}

#[derive(Debug)]
pub struct Store {
    pub(super) gateways: BTreeMap<Arc<Key>, GatewayFlows>,
    pub(super) last_number: u64,
    unwritten: VecDeque<Unwritten>,
    /// The number of records that are kept, and the most that may be.
    size: (usize, usize),
}

impl Store {
    pub fn new(capacity: usize) -> Self {
        Self { gateways: BTreeMap::new(), last_number: 0, unwritten: VecDeque::new(), size: (0, capacity) }
    }

    pub fn of(&mut self, gateway: &Arc<Key>) -> &mut GatewayFlows {
        self.gateways.entry(gateway.clone()).or_insert_with(|| GatewayFlows {
            by_namespace: BTreeMap::new(),
            recorded: 0,
            lost: [0; 3],
            unread: BTreeMap::new(),
            connections: Connections::new(gateway.clone()),
            records: VecDeque::new(),
            forgotten_until: None,
        })
    }

    pub fn gateways(&self) -> impl Iterator<Item = (&Key, &GatewayFlows)> {
        self.gateways.iter().map(|(key, flows)| (&**key, flows))
    }

    pub fn add_replica(&mut self, gateway: &Arc<Key>, replica: u64, now: Nanoseconds) {
        self.of(gateway).connections.add_replica(replica, now);
    }

    pub fn remove_replica(&mut self, gateway: &Arc<Key>, replica: u64, now: Nanoseconds) {
        self.of(gateway).unread.remove(&replica);
        let records = self.of(gateway).connections.remove_replica(replica);
        self.keep(gateway, records, Some((None, now)));
    }

    /// Takes one message of an agent. `pod_at` names the pod that had an address at a time.
    pub fn take(
        &mut self,
        (gateway, replica): (&Arc<Key>, u64),
        (header, batch): (Header, Option<&Batch>),
        pod_at: &dyn Fn(IpAddr, Nanoseconds) -> Option<Arc<Key>>,
        now: Nanoseconds,
    ) {
        self.unwritten
            .retain(|it| it.batch.is_none_or(|(run, number)| run != header.run || number >= header.acknowledged));
        let Some((number, batch)) = header.number.zip(batch) else { return };
        let open: usize = self.gateways.values().map(|flows| flows.connections.len()).sum();
        let (room, mut next_number) = (self.size.1.saturating_sub(open), self.last_number);
        let GatewayFlows { connections, by_namespace, lost, records, .. } = self.of(gateway);
        let is_written = number < header.acknowledged;
        lost[Loss::Agent as usize] += if is_written { 0 } else { header.lost };
        let most = LEAST_OPEN.max(connections.len() + room);
        let grown = &mut |growth: Growth| count(by_namespace, &growth);
        let has_record =
            &|flow, since| records.iter().rev().take(LATEST).any(|(_, it)| it.flow == flow && it.end >= Some(since));
        let records = connections.take(
            replica,
            batch,
            &mut Context { pod_at, has_record, grown, next_number: &mut next_number, most },
        );
        self.last_number = next_number;
        self.keep(gateway, records, (!is_written).then_some((Some((header.run, number)), now)));
    }

    fn keep(&mut self, gateway: &Arc<Key>, records: Vec<Record>, unwritten: Option<(Option<(u64, u64)>, Nanoseconds)>) {
        let records: Vec<Arc<Record>> = records.into_iter().map(Arc::new).collect();
        if let Some((batch, since)) = unwritten {
            self.unwritten.extend(records.iter().map(|record| Unwritten { batch, since, record: record.clone() }));
        }
        let first = self.last_number + 1;
        (self.last_number, self.size.0) = (self.last_number + records.len() as u64, self.size.0 + records.len());
        let flows = self.of(gateway);
        flows.recorded += records.len() as u64;
        flows.records.extend((first..).zip(records));
        // From the gateway that has most, so that a busy one cannot push out another's.
        while self.size.0 > self.size.1
            && let Some(flows) = self.gateways.values_mut().max_by_key(|flows| flows.records.len())
        {
            let count = (self.size.0 - self.size.1).min(flows.records.len().div_ceil(8));
            let latest = flows.records.drain(..count).filter_map(|(_, record)| record.end).max();
            flows.forgotten_until = flows.forgotten_until.max(latest);
            flows.records.shrink_to(flows.records.len() * 2);
            self.size.0 -= count;
        }
    }

    /// Notes that an agent no longer had the batches before this time.
    pub fn note_gap(&mut self, gateway: &Arc<Key>, until: Nanoseconds) {
        let flows = self.of(gateway);
        flows.forgotten_until = flows.forgotten_until.max(Some(until));
    }

    pub fn lose<'a>(&mut self, records: impl IntoIterator<Item = &'a Arc<Record>>, loss: Loss) {
        for record in records {
            self.of(&record.gateway).lost[loss as usize] += 1;
        }
    }

    /// For the leader: the records to write out.
    pub fn take_unwritten(&mut self) -> impl Iterator<Item = Arc<Record>> + use<> {
        std::mem::take(&mut self.unwritten).into_iter().map(|unwritten| unwritten.record)
    }

    /// Lets go of what is of no more use. A deleted gateway's records stay until they make room for others.
    pub fn prune(&mut self, has_namespace: impl Fn(&str) -> bool, now: Nanoseconds) {
        let doubted = self.unwritten.partition_point(|it| it.since + LONGEST_DOUBT < now);
        self.unwritten.drain(..doubted.max(self.unwritten.len().saturating_sub(self.size.1)));
        self.gateways.retain(|_, flows| flows.connections.has_replicas() || !flows.records.is_empty());
        for flows in self.gateways.values_mut() {
            flows.by_namespace.retain(|name, _| [OTHERS, NO_POD].contains(&name.as_str()) || has_namespace(name));
        }
    }
}

fn count(by_namespace: &mut BTreeMap<String, Totals>, Growth { pod, is_new, bytes }: &Growth) {
    let mut name = pod.map_or(NO_POD, |pod| &pod.namespace);
    if !by_namespace.contains_key(name) {
        name = if by_namespace.len() < MOST_NAMESPACES { name } else { OTHERS };
        by_namespace.entry(name.into()).or_default();
    }
    if let Some(totals) = by_namespace.get_mut(name) {
        totals.connections += u64::from(*is_new);
        totals.bytes = [0, 1].map(|side| totals.bytes[side].saturating_add(bytes[side]));
    }
}

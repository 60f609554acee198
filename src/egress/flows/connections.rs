//! One gateway's open connections. One that moves with the egress addresses has a part at each replica that carried it.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use agent::flows::{Batch, Counts, Flow, Observation, State};

use super::{Nanoseconds, Record, SECOND};
use crate::api::Key;

/// Covers the difference between nodes' clocks, and a takeover.
const MARGIN: Nanoseconds = 5 * SECOND;
/// A replica that is this far behind the others is waited for no longer.
const PATIENCE: Nanoseconds = 300 * SECOND;
const MOST_LATE_PACKETS: u64 = 3;

#[derive(Debug, Default)]
struct Replica {
    heard: Nanoseconds,
    complete_as_of: Nanoseconds,
    /// The start of the youngest connection that it has reported.
    youngest: Nanoseconds,
    /// Every connection that began up to this time has been reported.
    reported_until: Nanoseconds,
}

#[derive(Debug)]
struct Part {
    replica: u64,
    began: Nanoseconds,
    counts: [Counts; 2],
    is_final: bool,
}

#[derive(Debug, Default)]
struct Connection {
    number: u64,
    pod: Option<Arc<Key>>,
    /// Known from the replica that opened it.
    start: Option<Nanoseconds>,
    end: Option<Nanoseconds>,
    parts: Vec<Part>,
    /// When it was last reported, and when its counts last grew.
    heard: Nanoseconds,
    active: Nanoseconds,
    is_closing: bool,
    /// It has its record, and is kept only because a replica goes on reporting it.
    is_recorded: bool,
}

/// What a batch adds to a source's figures.
pub struct Growth<'a> {
    pub pod: Option<&'a Key>,
    pub is_new: bool,
    pub bytes: [u64; 2],
}

/// What the connections of all gateways share.
pub struct Context<'a> {
    pub pod_at: &'a dyn Fn(IpAddr, Nanoseconds) -> Option<Arc<Key>>,
    /// Whether one of the latest records is of this flow, and ended at or after this time.
    pub has_record: &'a dyn Fn(Flow, Nanoseconds) -> bool,
    pub grown: &'a mut dyn FnMut(Growth),
    pub next_number: &'a mut u64,
    /// How many connections may be kept open. A further one is heard of again at its end.
    pub most: usize,
}

#[derive(Debug)]
pub struct Connections {
    gateway: Arc<Key>,
    replicas: BTreeMap<u64, Replica>,
    open: HashMap<Flow, Connection>,
}

impl Connections {
    pub fn new(gateway: Arc<Key>) -> Self {
        Self { gateway, replicas: BTreeMap::new(), open: HashMap::new() }
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn has_replicas(&self) -> bool {
        !self.replicas.is_empty()
    }

    /// From now on, no connection is given up before this replica has been heard.
    pub fn add_replica(&mut self, replica: u64, now: Nanoseconds) {
        self.replicas.entry(replica).or_default().heard = now;
    }

    /// Returns the records that waited for it.
    pub fn remove_replica(&mut self, replica: u64) -> Vec<Record> {
        self.replicas.remove(&replica);
        self.settle()
    }

    /// Returns the records that are now whole.
    pub fn take(&mut self, replica: u64, batch: &Batch, context: &mut Context) -> Vec<Record> {
        let reported_until = self.replicas.entry(replica).or_default().reported_until;
        let mut records = Vec::new();
        let (denied, carried): (Vec<_>, Vec<_>) = batch.observations.iter().partition(|it| it.state == State::Denied);
        records.extend(denied.into_iter().map(|observation| self.denial(observation, context)));
        for observation in &carried {
            let is_repeat = batch.may_repeat && observation.state != State::Open && observation.began <= reported_until;
            self.observe((replica, batch.at), observation, is_repeat, context, &mut records);
        }
        let own = self.replicas.entry(replica).or_default();
        own.heard = own.heard.max(batch.at);
        own.complete_as_of = batch.complete_as_of.unwrap_or(own.complete_as_of);
        own.youngest = carried.iter().map(|it| it.began).fold(own.youngest, Nanoseconds::max);
        if batch.has_all_events {
            own.reported_until = own.youngest.max(batch.complete_as_of.unwrap_or_default().min(batch.at));
        }
        if batch.complete_as_of.is_some() {
            records.extend(self.settle());
        }
        records
    }

    fn denial(&self, &Observation { flow, began, outbound, inbound, .. }: &Observation, context: &Context) -> Record {
        let (gateway, pod) = (self.gateway.clone(), (context.pod_at)(flow.source.ip(), began));
        Record {
            gateway,
            flow,
            pod,
            start: began,
            end: Some(began),
            outbound,
            inbound,
            is_incomplete: false,
            is_denied: true,
        }
    }

    fn observe(
        &mut self,
        (replica, at): (u64, Nanoseconds),
        observation: &Observation,
        is_repeat: bool,
        context: &mut Context,
        records: &mut Vec<Record>,
    ) {
        let Observation { flow, began, is_copy, state, outbound, inbound } = *observation;
        let is_own = |part: &Part| part.replica == replica && part.began == began;
        let known = self.open.get(&flow);
        if !known.is_some_and(|it| it.parts.iter().any(is_own)) {
            // A copy that no packet has used may outlive its connection.
            let is_unused = is_copy && outbound.packets + inbound.packets == 0;
            if known.is_none() && (is_unused || is_repeat || state == State::Open && self.open.len() >= context.most) {
                return;
            }
            if !is_copy && known.is_some_and(|it| it.start.is_some() || it.is_recorded) {
                if is_repeat {
                    return;
                }
                records.extend(self.open.remove(&flow).and_then(|earlier| earlier.finish(&self.gateway, flow)));
            }
        }
        let connection = self.open.entry(flow).or_insert_with(|| {
            *context.next_number += 1;
            // A packet that is repeated after the close may find the next holder's copy still there.
            let is_late = is_copy && outbound.packets <= MOST_LATE_PACKETS;
            let is_recorded = is_late && (context.has_record)(flow, began.saturating_sub(MARGIN));
            Connection { number: *context.next_number, active: at, is_recorded, ..Connection::default() }
        });
        let at_part = connection.parts.iter().position(is_own);
        let is_new = at_part.is_none() && !is_copy;
        if is_new || connection.pod.is_none() {
            connection.start = connection.start.or(is_new.then_some(began));
            let pod = (context.pod_at)(flow.source.ip(), connection.start.unwrap_or(began));
            connection.pod = pod.or(connection.pod.take());
        }
        let part = Part { replica, began, counts: [outbound, inbound], is_final: state != State::Open };
        let before = at_part.map(|at| connection.parts.swap_remove(at).counts).unwrap_or_default();
        let bytes = [0, 1].map(|side| part.counts[side].bytes.saturating_sub(before[side].bytes));
        (context.grown)(Growth { pod: connection.pod.as_deref(), is_new, bytes });
        connection.parts.push(part);
        connection.heard = connection.heard.max(at);
        connection.active = if bytes == [0, 0] { connection.active } else { connection.active.max(at) };
        connection.is_closing |= state == State::HandedOverClosing;
        connection.end = connection.end.or((state == State::Ended).then_some(at));

        let is_whole = connection.is_whole(&self.replicas);
        if is_whole || state != State::Open && self.open.len() > context.most.saturating_mul(2) {
            records.extend(self.open.remove(&flow).and_then(|it| it.finish(&self.gateway, flow)));
        }
    }

    /// Ends the connections that no replica has any more.
    fn settle(&mut self) -> Vec<Record> {
        let latest = self.replicas.values().map(|replica| replica.heard).max().unwrap_or_default();
        let awaited = self.replicas.values().filter(|replica| latest.saturating_sub(replica.heard) < PATIENCE);
        let listed =
            awaited.map(|replica| replica.complete_as_of).min().unwrap_or(Nanoseconds::MAX).saturating_sub(MARGIN);
        // However long the replica that carries one is silent, it may yet report on it.
        let is_awaited = |connection: &Connection| {
            let carriers =
                connection.parts.iter().filter(|it| !it.is_final).filter_map(|it| self.replicas.get(&it.replica));
            carriers
                .map(|replica| replica.complete_as_of)
                .any(|listed| listed.saturating_sub(MARGIN) <= connection.heard)
        };
        let is_over =
            |_: &Flow, it: &mut Connection| it.heard < listed && !is_awaited(it) || it.is_whole(&self.replicas);
        let mut records: Vec<Record> =
            self.open.extract_if(is_over).filter_map(|(flow, it)| it.finish(&self.gateway, flow)).collect();
        // The next holder may keep a copy for days of one that closed during the takeover.
        let is_closed = |it: &Connection| (it.is_closing || it.end.is_some()) && it.active < listed;
        for (flow, closed) in self.open.iter_mut().filter(|(_, it)| is_closed(it) && !it.is_recorded) {
            records.push(Record { end: closed.end.or(Some(closed.active)), ..closed.record(&self.gateway, *flow) });
            closed.is_recorded = true;
        }
        self.open.shrink_to(self.open.len() * 2);
        records
    }

    /// Those that have no record yet, as far as they are known, each with its number.
    pub fn records(&self) -> impl Iterator<Item = (u64, Record)> {
        let waiting = self.open.iter().filter(|(_, connection)| !connection.is_recorded);
        waiting.map(|(flow, connection)| (connection.number, connection.record(&self.gateway, *flow)))
    }
}

impl Connection {
    /// Whether it has ended, and no replica has more to say of it.
    fn is_whole(&self, replicas: &BTreeMap<u64, Replica>) -> bool {
        let is_settled = |part: &Part| part.is_final || !replicas.contains_key(&part.replica);
        self.end.is_some() && self.start.is_some() && self.parts.iter().all(is_settled)
    }

    fn record(&self, gateway: &Arc<Key>, flow: Flow) -> Record {
        let sum = |side: usize| {
            self.parts.iter().map(|part| part.counts[side]).fold(Counts::default(), |sum, it| Counts {
                packets: sum.packets.saturating_add(it.packets),
                bytes: sum.bytes.saturating_add(it.bytes),
            })
        };
        let (outbound, start) =
            (sum(0), self.start.or(self.parts.iter().map(|part| part.began).min()).unwrap_or_default());
        // The kernel counts nothing for a connection that is older than the flow logs.
        let is_incomplete = self.start.is_none() || outbound.packets == 0;
        let (gateway, pod) = (gateway.clone(), self.pod.clone());
        Record { gateway, flow, pod, start, end: self.end, outbound, inbound: sum(1), is_incomplete, is_denied: false }
    }

    fn finish(self, gateway: &Arc<Key>, flow: Flow) -> Option<Record> {
        let record = self.record(gateway, flow);
        let is_incomplete = record.is_incomplete || self.end.is_none() || self.parts.iter().any(|part| !part.is_final);
        (!self.is_recorded).then(|| Record { end: record.end.or(Some(self.heard)), is_incomplete, ..record })
    }
}

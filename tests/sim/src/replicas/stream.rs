//! One holder's stream of connections to one standby, with the kernel's bounded queue of events.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use agent::protocol::replication::{Change, Entry, Frame, Operation, Receiver, Sender};

use super::{Network, Path, Replica, agent::number_of};

/// Small, so that a slow standby soon meets them.
const MOST_EVENTS: usize = 64;
const LISTED_AT_ONCE: usize = 16;
const BATCH: Duration = Duration::from_millis(20);

pub struct Stream {
    sender: Sender,
    receiver: Receiver,
    events: Vec<Change>,
    /// As the table was when the listing began, which is as stale as a kernel's listing can be.
    listing: Vec<Entry>,
    unanswered: Option<Frame>,
    /// When to look for events next, unless there is another offer by then.
    pause: Option<(Instant, Option<u64>)>,
}

impl Stream {
    fn new(holder: u64, mark: u32) -> Self {
        let (sender, receiver) = (Sender::new(holder), Receiver::new(mark));
        Self { sender, receiver, events: Vec::new(), listing: Vec::new(), unanswered: None, pause: None }
    }

    pub fn event(&mut self, change: Change) {
        self.events.push(change);
    }

    fn send(&mut self, holder: &Replica, now: Instant) {
        let offer = holder.outcome.offer;
        if self.unanswered.is_some() || self.pause.is_some_and(|(until, during)| now < until && during == offer) {
            return;
        }
        if self.events.len() > MOST_EVENTS {
            self.events.clear();
            self.sender.events_lost();
        }
        if self.sender.begin_snapshot(offer, now) {
            self.listing = holder.table.values().map(|(entry, _)| *entry).collect();
        }
        self.events.drain(..).for_each(|change| self.sender.event(change));
        if self.sender.is_listing() {
            let rest = self.listing.len().saturating_sub(LISTED_AT_ONCE);
            self.listing.drain(rest..).for_each(|entry| self.sender.listed(entry));
            if rest == 0 {
                self.sender.listing_ended(now);
            }
        }
        self.unanswered = self.sender.frame(true, offer, now);
        self.pause = (!self.sender.is_listing()).then_some((now + BATCH, offer));
    }

    /// Returns false if the standby ends the stream.
    fn receive(&mut self, standby: &mut Replica) -> bool {
        let Some(frame) = self.unanswered.take() else { return true };
        if standby.outcome.holder.as_ref().is_none_or(|holder| holder.run != frame.holder) {
            return false;
        }
        for operation in self.receiver.operations(frame) {
            match operation {
                Operation::Put(entry, mark) => standby.table.extend([(entry.tuple, (entry, mark))]),
                Operation::Remove(tuple) => standby.table.retain(|present, _| *present != tuple),
                Operation::Sweep(kept) => standby.table.retain(|_, (_, mark)| *mark == kept),
            }
        }
        self.sender.answered();
        true
    }
}

pub fn step_all(pods: &mut BTreeMap<u8, Replica>, network: &Network, now: Instant) {
    for number in pods.keys().copied().collect::<Vec<_>>() {
        if pods[&number].is_running(now) && (pods[&number].outcome.holds || !pods[&number].streams.is_empty()) {
            let mut holder = pods.remove(&number).unwrap();
            step(number, &mut holder, pods, network, now);
            pods.insert(number, holder);
        }
    }
}

fn step(number: u8, holder: &mut Replica, others: &mut BTreeMap<u8, Replica>, network: &Network, now: Instant) {
    let mut before = std::mem::take(&mut holder.streams);
    for member in holder.outcome.standbys.clone() {
        let (key, to) = ((holder.outcome.term, member.run), number_of(&member.internal));
        let mark = || u32::try_from((now - network.began).as_millis() << 8).unwrap();
        let mut stream = before.remove(&key).unwrap_or_else(|| Stream::new(holder.run, mark()));
        let known = stream.sender.progress();
        let is_open = network.carries((number, to), Path::Internal) && network.carries((to, number), Path::Internal);
        if let Some(standby) = others.get_mut(&to).filter(|it| is_open && it.is_running(now) && it.run == member.run)
            && !stream.receive(standby)
        {
            continue;
        }
        stream.send(holder, now);
        if let Some(election) = holder.election.as_mut().filter(|_| stream.sender.progress() != known) {
            election.copied(member.run, stream.sender.progress());
            holder.has_news = true;
        }
        holder.streams.insert(key, stream);
    }
}

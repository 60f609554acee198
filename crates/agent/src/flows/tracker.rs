//! Decides what to report of the kernel's connections, so that each one's end is reported once.
//!
//! The kernel forgets a closed TCP connection only after two minutes, and only then would an event give its counts. So
//! an event marks a connection, and the caller looks the marked ones up.

use std::collections::HashMap;

use super::{Counts, Flow, Observation, State};

/// An entry of the connection table. An event for one that still exists has neither time nor counts.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub id: u32,
    pub flow: Flow,
    pub began: u64,
    /// The replication marks what it writes.
    pub is_marked: bool,
    /// Both ends have finished, or one has sent a reset.
    pub is_closed: bool,
    /// TCP's `LAST_ACK`.
    pub is_closing: bool,
    pub outbound: Counts,
    pub inbound: Counts,
}

impl Entry {
    /// An id is a hash, and too short to tell a full table's entries apart.
    fn key(&self) -> (u32, u16, u16) {
        (self.id, self.flow.source.port(), self.flow.egress.port())
    }

    fn has_traffic(&self) -> bool {
        self.outbound.packets + self.inbound.packets > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    New,
    Update,
    Destroy,
}

/// Whether this replica's kernel forwards the connections that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It holds the egress addresses, or the gateway has none.
    Carrying,
    /// It may just have lost them, and packets that are on their way still count here.
    #[default]
    Leaving,
    Standby,
}

#[derive(Clone, Copy, Debug)]
struct Known {
    is_copy: bool,
    /// The last listing that began before it was seen.
    listing: u32,
    /// Whether the event of its closing has come.
    has_closed: bool,
    is_finished: bool,
}

impl Known {
    /// An entry that takes another's place often gets its id too. The event of the earlier one's end is then still to be read.
    fn is_replaced_by(self, entry: &Entry) -> bool {
        let is_new_copy = entry.is_marked && entry.began != 0 && !entry.has_traffic();
        self.has_closed && !entry.is_closed || !self.is_copy && is_new_copy
    }
}

#[derive(Debug, Default)]
pub struct Tracker {
    /// Those whose end has not been reported and, while catching up, those whose end just has.
    known: HashMap<(u32, u16, u16), Known>,
    marked: HashMap<(u32, u16, u16), Flow>,
    observations: Vec<Observation>,
    listing: u32,
    pub role: Role,
    is_catching_up: bool,
    has_listed_copies: bool,
}

impl Tracker {
    pub fn event(&mut self, event: Event, entry: &Entry) {
        let is_known = self.known.get(&entry.key()).is_some_and(|known| !known.is_finished);
        match event {
            Event::Destroy => {
                self.marked.remove(&entry.key());
                self.observe(entry, true);
            }
            Event::New if entry.is_marked => {}
            // A copy may close before this replica has listed it as the holder.
            _ if event == Event::New || entry.is_closed && (is_known || entry.is_marked && self.is_unlisted(entry)) => {
                self.know(entry).has_closed |= entry.is_closed;
                self.marked.insert(entry.key(), entry.flow);
            }
            _ => {}
        }
    }

    fn is_unlisted(&self, entry: &Entry) -> bool {
        !self.has_listed_copies && !self.known.contains_key(&entry.key())
    }

    /// The connections to look up, and to pass to [`found`](Self::found).
    pub fn take_marked(&mut self) -> Vec<Flow> {
        std::mem::take(&mut self.marked).into_values().collect()
    }

    pub fn found(&mut self, entry: &Entry) {
        // Its addresses may have passed to a newer connection, whose event is still to come.
        if let Some(known) = self.known.get(&entry.key()) {
            // One that has closed only this moment may have a last packet on its way, and will be looked up again.
            self.observe(&Entry { is_closed: entry.is_closed && known.has_closed, ..*entry }, false);
        }
    }

    /// With `catches_up`, what has ended unseen is reported too, and so may be what was reported before.
    pub fn begin_listing(&mut self, catches_up: bool) {
        (self.listing, self.is_catching_up) = (self.listing.wrapping_add(1), catches_up);
    }

    pub fn listed(&mut self, entry: &Entry) {
        self.observe(entry, false);
    }

    /// Call once the events that came during the listing have been passed in too.
    pub fn end_listing(&mut self) {
        self.known.retain(|_, known| known.listing == self.listing && !known.is_finished);
        self.known.shrink_to(self.known.len() * 2);
        (self.is_catching_up, self.has_listed_copies) = (false, self.role == Role::Carrying);
    }

    /// Forgets what the last listing lacked, as the events of its end may be among those lost.
    pub fn events_lost(&mut self) {
        self.known.retain(|_, known| known.listing == self.listing);
    }

    pub fn pending(&self) -> usize {
        self.observations.len()
    }

    pub fn take_observations(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.observations)
    }

    fn know(&mut self, entry: &Entry) -> &mut Known {
        let new = Known { is_copy: entry.is_marked, listing: self.listing, has_closed: false, is_finished: false };
        let known = self.known.entry(entry.key()).or_insert(new);
        known.listing = self.listing;
        known
    }

    fn observe(&mut self, entry: &Entry, is_destroyed: bool) {
        let state = match (self.role, is_destroyed) {
            _ if entry.is_closed => State::Ended,
            (Role::Carrying, true) => State::Ended,
            (Role::Carrying | Role::Leaving, false) => State::Open,
            _ if entry.is_closing => State::HandedOverClosing,
            _ => State::HandedOver,
        };
        let is_wanted = match self.known.get_mut(&entry.key()) {
            Some(known) => {
                known.listing = self.listing;
                !known.is_finished && (is_destroyed || !known.is_replaced_by(entry))
            }
            None => state == State::Open && self.role == Role::Carrying || self.is_catching_up && entry.has_traffic(),
        };
        if !is_wanted {
            return;
        }
        let known = self.know(entry);
        known.is_finished = state != State::Open;
        let Known { is_copy, is_finished, .. } = *known;
        if is_finished && !self.is_catching_up {
            self.known.remove(&entry.key());
        }
        let Entry { flow, began, outbound, inbound, .. } = *entry;
        self.observations.push(Observation { flow, began, is_copy, state, outbound, inbound });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(is_marked: bool, is_closed: bool, packets: u64) -> Entry {
        let end = "10.0.0.1:1".parse().unwrap();
        let (flow, counts) =
            (Flow { protocol: 6, source: end, egress: end, destination: end }, Counts { packets, bytes: 0 });
        Entry { id: 1, flow, began: 1, is_marked, is_closed, is_closing: false, outbound: counts, inbound: counts }
    }

    fn reported(tracker: &mut Tracker) -> Vec<(State, bool)> {
        tracker.take_observations().iter().map(|it| (it.state, it.is_copy)).collect()
    }

    fn list(tracker: &mut Tracker, catches_up: bool, entry: &Entry) {
        tracker.begin_listing(catches_up);
        tracker.listed(entry);
        tracker.end_listing();
    }

    #[test]
    fn a_short_connection_is_reported_once_and_not_again_when_the_kernel_forgets_it() {
        let (mut tracker, closed) = (Tracker { role: Role::Carrying, ..Tracker::default() }, entry(false, true, 5));
        tracker.event(Event::New, &entry(false, false, 0));
        tracker.event(Event::Update, &closed);
        assert_eq!(tracker.take_marked().len(), 1);
        tracker.found(&closed);
        list(&mut tracker, false, &closed);
        tracker.event(Event::Destroy, &closed);
        assert_eq!(reported(&mut tracker), [(State::Ended, false)]);
        assert!(tracker.known.is_empty());
    }

    #[test]
    fn a_former_holder_hands_a_connection_over_once_even_if_the_replication_has_marked_it() {
        let mut tracker = Tracker { role: Role::Carrying, ..Tracker::default() };
        list(&mut tracker, false, &entry(false, false, 5));
        tracker.role = Role::Leaving;
        list(&mut tracker, false, &entry(true, false, 6));
        tracker.role = Role::Standby;
        list(&mut tracker, false, &entry(true, false, 6));
        list(&mut tracker, false, &entry(true, false, 6));
        tracker.event(Event::Destroy, &entry(true, false, 6));
        assert_eq!(reported(&mut tracker), [(State::Open, false), (State::Open, false), (State::HandedOver, false)]);
    }

    #[test]
    fn an_entry_that_has_the_id_of_the_one_it_replaced_is_not_taken_for_it() {
        for (last, successor) in
            [(entry(false, false, 5), entry(true, false, 0)), (entry(false, true, 5), entry(false, false, 1))]
        {
            let mut tracker = Tracker { role: Role::Carrying, ..Tracker::default() };
            tracker.event(Event::New, &entry(false, false, 0));
            tracker.event(Event::Update, &last);
            tracker.found(&successor);
            list(&mut tracker, false, &successor);
            tracker.event(Event::Destroy, &last);
            let observed: Vec<_> =
                tracker.take_observations().iter().map(|it| (it.state, it.outbound.packets)).collect();
            assert_eq!(observed, [(State::Ended, 5)]);
        }
    }

    #[test]
    fn a_standby_reports_its_copies_only_once_it_carries_them() {
        let mut tracker = Tracker::default();
        tracker.event(Event::New, &entry(true, false, 0));
        list(&mut tracker, true, &entry(true, false, 0));
        assert_eq!((reported(&mut tracker), tracker.take_marked()), (vec![], vec![]));
        tracker.role = Role::Carrying;
        list(&mut tracker, false, &entry(true, false, 0));
        tracker.event(Event::Destroy, &entry(true, false, 0));
        assert_eq!(reported(&mut tracker), [(State::Open, true), (State::Ended, true)]);
    }

    #[test]
    fn an_agent_that_starts_reports_what_ended_without_it_once() {
        let (mut tracker, closed) = (Tracker::default(), entry(false, true, 5));
        tracker.begin_listing(true);
        tracker.listed(&closed);
        tracker.event(Event::Destroy, &closed);
        tracker.end_listing();
        assert_eq!(reported(&mut tracker), [(State::Ended, false)]);
    }
}

//! The state machine of one session. The caller brings the packets, the clock and the randomness.
//!
//! It departs from RFC 5880 only for OVN's sake: see [`Session::receive`], `detection_time`, `reprieve` and
//! `next_periodic`.

use std::num::{NonZeroU8, NonZeroU32};
use std::time::{Duration, Instant};

use super::{Packet, State};

/// The shortest transmit interval of a session that is not up, in microseconds (section 6.8.3).
const SLOW_TX: u32 = 1_000_000;

const NO_DIAGNOSTIC: u8 = 0;
const DETECTION_TIME_EXPIRED: u8 = 1;
const NEIGHBOR_SIGNALED_DOWN: u8 = 3;

/// The configured timers. Intervals are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    pub min_tx: u32,
    pub min_rx: u32,
    pub multiplier: NonZeroU8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Intervals {
    tx: u32,
    rx: u32,
}

/// A change of intervals that the peer has not confirmed yet.
#[derive(Clone, Copy, Debug)]
struct PollSequence {
    previous: Intervals,
    sent: bool,
}

#[derive(Clone, Debug)]
pub struct Session {
    discriminator: NonZeroU32,
    timers: Timers,
    state: State,
    diagnostic: u8,
    advertised: Intervals,
    sequence: Option<PollSequence>,
    /// The peer's latest packet, until the detection time passes.
    heard: Option<(Instant, Packet)>,
    /// The expiry that held before the peer's Final. OVN confirms a faster rate at once, but takes it up only after the
    /// periodic packet that it has already scheduled.
    reprieve: Option<Instant>,
    /// When the latest periodic packet left, and the percentage of the interval to wait. `None`: send at once.
    sent: Option<(Instant, u8)>,
    owes_final: bool,
    /// Whether the state is Init, and was Up before.
    resuming: bool,
}

impl Session {
    pub fn new(discriminator: NonZeroU32, timers: Timers) -> Self {
        Self {
            discriminator,
            timers,
            state: State::Down,
            diagnostic: NO_DIAGNOSTIC,
            advertised: Intervals { tx: timers.min_tx.max(SLOW_TX), rx: timers.min_rx },
            sequence: None,
            heard: None,
            reprieve: None,
            sent: None,
            owes_final: false,
            resuming: false,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// Changes the timers without taking the session down.
    pub fn set_timers(&mut self, timers: Timers) {
        self.timers = timers;
        self.negotiate();
    }

    /// Takes a packet that came from the peer's address.
    ///
    /// After we restart, OVN may go on naming our old discriminator, and discarding those packets as the RFC asks would
    /// keep the session down for good. So a wrong one is refused only from a stranger to a session that is up.
    ///
    /// When OVN's port moves or ovn-controller restarts, the new end starts in Down while the old one may still listen.
    /// A Down from us would make the old end withdraw this next hop, so a session that is up answers Down with Init,
    /// which keeps the old end up and brings the new one up.
    pub fn receive(&mut self, packet: &Packet, now: Instant) {
        let for_another = packet.your_discriminator.is_some_and(|named| named != self.discriminator);
        if for_another && self.state == State::Up && self.peer_discriminator() != Some(packet.my_discriminator) {
            return;
        }
        if self.peer_discriminator() != Some(packet.my_discriminator) {
            // OVN ignored all that we sent without its discriminator, so do not make it wait for the slow timer.
            self.sent = None;
        }
        self.reprieve = self.expiry().filter(|_| packet.is_final);
        self.heard = Some((now, *packet));
        self.owes_final |= packet.poll;
        if packet.is_final {
            self.sequence.take_if(|sequence| sequence.sent);
        }
        match (self.state, packet.state) {
            (State::Init | State::Up, State::AdminDown) => self.enter(State::Down, NEIGHBOR_SIGNALED_DOWN),
            (State::Up, State::Down) => self.enter(State::Init, NEIGHBOR_SIGNALED_DOWN),
            (State::Down, State::Down) => self.enter(State::Init, self.diagnostic),
            (State::Down, State::Init) | (State::Init, State::Init | State::Up) => self.enter(State::Up, NO_DIAGNOSTIC),
            _ => {}
        }
        self.negotiate();
    }

    /// Runs the timers and gives the next packet that is due. Call it until it gives none. `random` is any number.
    pub fn transmit(&mut self, now: Instant, random: u8) -> Option<Packet> {
        if self.expiry().is_some_and(|expiry| expiry <= now) {
            self.heard = None;
            if self.state != State::Down {
                self.enter(State::Down, DETECTION_TIME_EXPIRED);
            }
            self.negotiate();
        }
        if std::mem::take(&mut self.owes_final) {
            return Some(Packet { is_final: true, ..self.packet() });
        }
        if self.next_periodic(now)? > now {
            return None;
        }
        // Section 6.8.7: with a multiplier of 1, a packet that is on time would already be late.
        let longest = if self.timers.multiplier.get() == 1 { 90 } else { 100 };
        self.sent = Some((now, 75 + random % (longest - 74)));
        if let Some(sequence) = &mut self.sequence {
            sequence.sent = true;
        }
        Some(Packet { poll: self.sequence.is_some(), ..self.packet() })
    }

    /// When [`Session::transmit`] next has work to do, unless a packet arrives first.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        [self.owes_final.then_some(now), self.next_periodic(now), self.expiry()].into_iter().flatten().min()
    }

    /// When the peer's silence will have lasted for the RFC's detection time. The session bears a longer one.
    pub fn overdue_at(&self) -> Option<Instant> {
        self.heard.map(|(at, peer)| at + self.rx_interval(&peer) * peer.multiplier.get().into())
    }

    fn rx_interval(&self, peer: &Packet) -> Duration {
        Duration::from_micros(self.in_force().rx.max(peer.desired_min_tx).into())
    }

    fn enter(&mut self, state: State, diagnostic: u8) {
        self.resuming = (self.state, state) == (State::Up, State::Init);
        self.state = state;
        self.diagnostic = diagnostic;
        self.sent = None;
    }

    fn negotiate(&mut self) {
        if self.state != State::Up {
            self.sequence = None;
            self.advertised = Intervals { tx: self.timers.min_tx.max(SLOW_TX), rx: self.timers.min_rx };
            return;
        }
        // OVN applies an edit of its own timers without polling. Advertising the rate that we really send at keeps it
        // from expecting a faster one before we have heard of the edit.
        let wanted = Intervals { tx: self.timers.min_tx.max(self.peer_min_rx()), rx: self.timers.min_rx };
        if wanted != self.advertised && self.sequence.is_none() {
            self.sequence = Some(PollSequence { previous: self.advertised, sent: false });
            self.advertised = wanted;
        }
    }

    /// Section 6.8.3: until the peer confirms a change, the safer of the old and the new value holds.
    fn in_force(&self) -> Intervals {
        let previous = self.sequence.map_or(self.advertised, |sequence| sequence.previous);
        Intervals { tx: self.advertised.tx.min(previous.tx), rx: self.advertised.rx.max(previous.rx) }
    }

    fn tx_interval(&self) -> Duration {
        Duration::from_micros(self.in_force().tx.max(self.peer_min_rx()).into())
    }

    fn next_periodic(&self, now: Instant) -> Option<Instant> {
        let unwanted = self.heard.is_some_and(|(_, peer)| {
            let on_demand = peer.demand && peer.state == State::Up && self.state == State::Up;
            peer.required_min_rx == 0 || (on_demand && self.sequence.is_none())
        });
        // Our first Init may still go to OVN's old chassis, and the new one must not wait a second for the next.
        let interval = if self.resuming {
            Duration::from_micros(self.timers.min_tx.max(self.peer_min_rx()).into())
        } else {
            self.tx_interval()
        };
        (!unwanted).then(|| self.sent.map_or(now, |(at, percent)| at + interval * percent.into() / 100))
    }

    /// Longer than the RFC's: an idle OVN sends only when a packet wakes it, so each of its packets can be late by one
    /// of our intervals. Waiting costs nothing, since it is OVN's detection and not ours that moves traffic.
    fn detection_time(&self, peer: &Packet) -> Duration {
        (self.rx_interval(peer) + self.tx_interval()) * peer.multiplier.get().into()
    }

    fn expiry(&self) -> Option<Instant> {
        self.heard.map(|(at, peer)| (at + self.detection_time(&peer)).max(self.reprieve.unwrap_or(at)))
    }

    fn peer_discriminator(&self) -> Option<NonZeroU32> {
        self.heard.map(|(_, peer)| peer.my_discriminator)
    }

    fn peer_min_rx(&self) -> u32 {
        self.heard.map_or(1, |(_, peer)| peer.required_min_rx)
    }

    fn packet(&self) -> Packet {
        Packet {
            diagnostic: self.diagnostic,
            state: self.state,
            poll: false,
            is_final: false,
            demand: false,
            multiplier: self.timers.multiplier,
            my_discriminator: self.discriminator,
            your_discriminator: self.peer_discriminator(),
            desired_min_tx: self.advertised.tx,
            required_min_rx: self.advertised.rx,
        }
    }
}

#[cfg(test)]
mod tests;

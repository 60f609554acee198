//! A run of BFD packets, each after a pause, for one session.

use std::{
    num::{NonZeroU8, NonZeroU32},
    time::{Duration, Instant},
};

use agent::protocol::bfd::{Packet, Session, State, Timers};

/// A byte of pause in units of 20 ms, a byte that sets the timers if it is not 0, and a packet.
const STEP: usize = 26;

/// Accepts a run that brings the session up.
pub fn run(bytes: &[u8]) -> bool {
    let timers = |byte: u8| {
        let multiplier = NonZeroU8::MIN.saturating_add(byte % 4);
        Timers { min_tx: 1000 << (byte % 13), min_rx: 1000 << (byte % 11), multiplier }
    };
    let _ = Packet::parse(bytes);
    let (mut session, mut now, mut was_up) = (Session::new(NonZeroU32::MIN, timers(6)), Instant::now(), false);
    for step in bytes.chunks(STEP) {
        let &[pause, edit, ref wire @ ..] = step else { break };
        now += Duration::from_millis(20) * pause.into();
        if edit != 0 {
            session.set_timers(timers(edit));
        }
        if let Ok(packet) = Packet::parse(wire) {
            assert_eq!(Packet::parse(&packet.encode()), Ok(packet));
            session.receive(&packet, now);
        }
        let sent: Vec<_> = std::iter::from_fn(|| session.transmit(now, pause)).take(3).collect();
        assert!(sent.len() < 3, "more than a Final and one periodic packet at once");
        for packet in sent {
            assert_eq!(Packet::parse(&packet.encode()), Ok(packet), "a peer would discard it");
            assert!(!(packet.poll && packet.is_final));
        }
        assert!(session.deadline(now).is_none_or(|deadline| deadline > now), "the caller would spin");
        was_up |= session.state() == State::Up;
    }
    was_up
}

use proptest::prelude::*;

use super::*;

const OURS: u32 = 11;
const THEIRS: u32 = 22;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn timers(tx_ms: u32, rx_ms: u32, multiplier: u8) -> Timers {
    Timers { min_tx: tx_ms * 1000, min_rx: rx_ms * 1000, multiplier: multiplier.try_into().unwrap() }
}

fn session(discriminator: u32, timers: Timers) -> Session {
    Session::new(discriminator.try_into().unwrap(), timers)
}

fn from_peer(state: State) -> Packet {
    Packet {
        diagnostic: 0,
        state,
        poll: false,
        is_final: false,
        demand: false,
        multiplier: 3.try_into().unwrap(),
        my_discriminator: THEIRS.try_into().unwrap(),
        your_discriminator: NonZeroU32::new(OURS),
        desired_min_tx: 100_000,
        required_min_rx: 100_000,
    }
}

/// A session that is up at 100 ms, with no poll sequence running, and that sent a packet at `now`.
fn up(now: Instant) -> Session {
    let mut session = session(OURS, timers(100, 100, 3));
    session.receive(&from_peer(State::Init), now);
    assert!(session.transmit(now, 25).unwrap().poll);
    session.receive(&Packet { is_final: true, ..from_peer(State::Up) }, now);
    session
}

#[test]
fn every_transition_but_down_received_in_up_follows_the_rfc() {
    use State::{AdminDown, Down, Init, Up};
    let now = Instant::now();
    for (start, after) in [(Down, [Down, Init, Up, Down]), (Init, [Down, Init, Up, Up]), (Up, [Down, Init, Up, Up])] {
        for (received, expected) in [AdminDown, Down, Init, Up].into_iter().zip(after) {
            let mut session = session(OURS, timers(100, 100, 3));
            session.state = start;
            session.receive(&from_peer(received), now);
            assert_eq!(session.state(), expected, "{start:?} receiving {received:?}");
        }
    }
}

#[test]
fn a_session_that_is_down_sends_about_once_a_second() {
    let now = Instant::now();
    let mut session = session(OURS, timers(100, 100, 3));
    assert_eq!(session.transmit(now, 25).unwrap().desired_min_tx, 1_000_000);
    assert_eq!(session.deadline(now), Some(now + ms(1000)));
}

#[test]
fn silence_takes_the_session_down_and_forgets_the_peer() {
    let now = Instant::now();
    let mut session = up(now);
    assert_eq!(session.transmit(now + ms(599), 0).unwrap().state, State::Up);
    let packet = session.transmit(now + ms(600), 0).unwrap();
    assert_eq!((packet.state, packet.diagnostic, packet.your_discriminator), (State::Down, 1, None));
}

#[test]
fn a_poll_is_answered_at_once_and_never_with_a_poll() {
    let now = Instant::now();
    let mut session = up(now);
    session.set_timers(timers(200, 100, 3));
    session.receive(&Packet { poll: true, ..from_peer(State::Up) }, now);
    let answer = session.transmit(now, 0).unwrap();
    assert!(answer.is_final && !answer.poll);
    assert_eq!(session.transmit(now, 0), None);
}

#[test]
fn a_slower_rate_waits_for_the_peers_confirmation() {
    let now = Instant::now();
    let confirmation = Packet { is_final: true, ..from_peer(State::Up) };
    let mut session = up(now);
    session.set_timers(timers(500, 100, 3));
    // This one answers an earlier poll.
    session.receive(&confirmation, now);
    let now = now + ms(100);
    let packet = session.transmit(now, 25).unwrap();
    assert_eq!((packet.poll, packet.desired_min_tx), (true, 500_000));
    assert_eq!(session.deadline(now), Some(now + ms(100)));
    session.receive(&confirmation, now);
    assert_eq!(session.deadline(now), Some(now + ms(500)));
}

#[test]
fn a_peer_that_wants_no_periodic_packets_gets_none() {
    let now = Instant::now();
    let peer = from_peer(State::Up);
    for packet in [Packet { required_min_rx: 0, ..peer }, Packet { demand: true, ..peer }] {
        let mut session = up(now);
        session.receive(&packet, now);
        assert_eq!(session.transmit(now + ms(200), 0), None);
    }
}

#[test]
fn a_peer_that_keeps_naming_our_old_discriminator_is_heard() {
    let now = Instant::now();
    let mut session = session(OURS + 1, timers(100, 100, 3));
    for state in [State::Up, State::Down, State::Up] {
        session.receive(&from_peer(state), now);
        assert_eq!(session.transmit(now, 0).unwrap().your_discriminator, NonZeroU32::new(THEIRS));
    }
    assert_eq!(session.state(), State::Up);
}

#[test]
fn a_packet_of_another_session_does_not_take_ours_down() {
    let now = Instant::now();
    let mut session = up(now);
    let other = NonZeroU32::MAX;
    session
        .receive(&Packet { my_discriminator: other, your_discriminator: Some(other), ..from_peer(State::Down) }, now);
    assert_eq!(session.state(), State::Up);
}

/// What OVN sends from a chassis that has just taken over the session.
fn from_new_end() -> Packet {
    Packet { your_discriminator: None, ..from_peer(State::Down) }
}

#[test]
fn a_peer_that_starts_again_gets_init_at_once_and_then_at_the_fast_rate() {
    let now = Instant::now();
    let mut session = up(now);
    session.receive(&from_new_end(), now);
    for at in [now, now + ms(100)] {
        let packet = session.transmit(at, 25).unwrap();
        assert_eq!((packet.state, packet.your_discriminator), (State::Init, NonZeroU32::new(THEIRS)));
    }
    let silent = session.transmit(now + ms(3300), 25).unwrap();
    assert_eq!((silent.state, silent.your_discriminator), (State::Down, None));
    assert_eq!(session.deadline(now + ms(3300)), Some(now + ms(4300)));
}

#[test]
fn a_move_of_ovns_port_ends_up_in_every_order_of_packets_and_never_sends_down() {
    // In each of six steps, either end speaks, and either end gets what we send.
    for order in 0..1u32 << 12 {
        let mut now = Instant::now();
        let mut session = up(now);
        let mut new_end_is_up = false;
        let mut step = |new_end_speaks: bool, new_end_listens: bool| {
            now += ms(100);
            let packet = if new_end_speaks && !new_end_is_up { from_new_end() } else { from_peer(State::Up) };
            session.receive(&packet, now);
            while let Some(sent) = session.transmit(now, 25) {
                assert_ne!(sent.state, State::Down, "order {order:012b}");
                new_end_is_up |= new_end_listens && sent.state == State::Init;
            }
            (new_end_is_up, session.state())
        };
        for bit in (0..12).step_by(2) {
            step(order >> bit & 1 == 1, order >> bit & 2 == 2);
        }
        // The move is complete, and one exchange is enough.
        assert!(step(true, true).0, "order {order:012b}");
        assert_eq!(step(true, true), (true, State::Up), "order {order:012b}");
    }
}

/// OVN's speaker on an idle chassis: it acts only when a packet arrives, and never polls.
struct Ovn {
    timers: Timers,
    state: State,
    heard: Option<Packet>,
    expiry: Option<Instant>,
    next_tx: Option<Instant>,
}

impl Ovn {
    fn wake(&mut self, packet: &Packet, now: Instant) -> Vec<Packet> {
        let micros = |count: u32| Duration::from_micros(count.into());
        // Another replica's packet could have woken it at any moment.
        if self.expiry.is_some_and(|expiry| expiry < now) {
            self.state = State::Down;
        }
        let known = packet.your_discriminator == NonZeroU32::new(THEIRS);
        if known {
            self.heard = Some(*packet);
            let interval = micros(packet.desired_min_tx.max(self.timers.min_rx));
            self.expiry = Some(now + interval * packet.multiplier.get().into());
            self.state = match (self.state, packet.state) {
                (State::Down, State::Down) => State::Init,
                (State::Down, State::Init) | (State::Init, State::Init | State::Up) => State::Up,
                (State::Up, State::Down) => State::Down,
                (state, _) => state,
            };
        }
        let reply = Packet {
            multiplier: self.timers.multiplier,
            your_discriminator: self.heard.map(|heard| heard.my_discriminator),
            desired_min_tx: self.timers.min_tx,
            required_min_rx: self.timers.min_rx,
            ..from_peer(self.state)
        };
        let mut replies = Vec::from_iter((known && packet.poll).then_some(Packet { is_final: true, ..reply }));
        if self.next_tx.is_none_or(|due| due <= now) {
            let wanted = self.heard.map_or(0, |heard| heard.required_min_rx);
            self.next_tx = Some(now + micros(self.timers.min_tx.max(wanted)));
            replies.push(reply);
        }
        replies
    }
}

/// Runs for 20 s of simulated time, and tells whether both ends were up throughout.
fn run_against(ovn: &mut Ovn, session: &mut Session, now: &mut Instant, random: &mut fastrand::Rng) -> bool {
    let end = *now + ms(20_000);
    let mut steady = true;
    while *now < end {
        *now = session.deadline(*now).unwrap().max(*now);
        while let Some(packet) = session.transmit(*now, random.u8(..)) {
            for reply in ovn.wake(&packet, *now) {
                session.receive(&reply, *now);
            }
            steady &= packet.state == State::Up && ovn.state == State::Up;
        }
    }
    steady
}

#[test]
fn a_much_faster_rate_waits_for_the_packet_that_ovn_has_already_scheduled() {
    let (slow, fast) = (timers(1000, 1000, 3), timers(20, 20, 3));
    let (now, random) = (&mut Instant::now(), &mut fastrand::Rng::with_seed(1));
    let mut ovn = Ovn { timers: slow, state: State::Down, heard: None, expiry: None, next_tx: None };
    let mut ours = session(OURS, slow);
    run_against(&mut ovn, &mut ours, now, random);
    (ovn.timers, ovn.next_tx) = (fast, Some(*now + ms(1000)));
    ours.set_timers(fast);
    assert!(run_against(&mut ovn, &mut ours, now, random));
}

fn any_timers() -> impl Strategy<Value = Timers> {
    (20..1500u32, 20..1500u32, 2..6u8).prop_map(|(tx, rx, multiplier)| timers(tx, rx, multiplier))
}

proptest! {
    #[test]
    fn jitter_stays_within_the_rfcs_bounds(random: u8, multiplier in 1..4u8) {
        let now = Instant::now();
        let mut session = session(OURS, timers(100, 100, multiplier));
        session.transmit(now, random).unwrap();
        let longest = ms(if multiplier == 1 { 900 } else { 1000 });
        prop_assert!((ms(750)..=longest).contains(&(session.deadline(now).unwrap() - now)));
    }

    #[test]
    fn an_idle_ovn_comes_up_stays_up_through_edits_and_recovers_from_our_restart(
        before in any_timers(), after in any_timers(), ovn_first: bool, seed: u64,
    ) {
        let mirrored = |ours: Timers| Timers { min_tx: ours.min_rx, min_rx: ours.min_tx, ..ours };
        let (now, random) = (&mut Instant::now(), &mut fastrand::Rng::with_seed(seed));
        let mut ovn = Ovn { timers: mirrored(before), state: State::Down, heard: None, expiry: None, next_tx: None };
        let mut ours = session(OURS, before);
        run_against(&mut ovn, &mut ours, now, random);
        for edit_ovn in [ovn_first, !ovn_first] {
            if edit_ovn { ovn.timers = mirrored(after) } else { ours.set_timers(after) }
            prop_assert!(run_against(&mut ovn, &mut ours, now, random));
        }
        prop_assert_eq!(ours.in_force(), Intervals { tx: after.min_tx, rx: after.min_rx });

        let mut ours = session(OURS + 1, after);
        run_against(&mut ovn, &mut ours, now, random);
        prop_assert!(run_against(&mut ovn, &mut ours, now, random));
    }

    #[test]
    fn two_sessions_come_up_after_any_losses(
        first in any_timers(), second in any_timers(), losses in prop::collection::vec(any::<bool>(), 0..60), random: u8,
    ) {
        let mut now = Instant::now();
        let mut ends = [session(OURS, first), session(THEIRS, second)];
        let mut losses = losses.into_iter();
        for _ in 0..600 {
            now = ends.iter().filter_map(|end| end.deadline(now)).min().unwrap().max(now);
            for (from, to) in [(0, 1), (1, 0)] {
                while let Some(packet) = ends[from].transmit(now, random) {
                    if losses.next() != Some(true) {
                        ends[to].receive(&Packet::parse(&packet.encode()).unwrap(), now);
                    }
                }
            }
        }
        prop_assert_eq!(ends.map(|end| end.state()), [State::Up; 2]);
    }
}

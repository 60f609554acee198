//! A run of heartbeats, each after a pause, for one replica. They are signed here, or none would get past the signature.

use std::time::{Duration, Instant};

use agent::{
    protocol::{
        Key,
        election::{Action, Addresses, Config, Election, Fitness, Heartbeat, Timers},
    },
    settings::Egress,
};

/// Each step is a byte of pause in units of 10 ms, a byte of length, and so many bytes.
/// Accepts a run after which the replica knows of a holder.
pub fn run(mut bytes: &[u8]) -> bool {
    let key = Key::new(b"secret", "gateway");
    assert!(Heartbeat::open(bytes, &key).is_err(), "it was never signed");
    let egress = Egress { pod: "a".into(), addresses: vec![[198, 51, 100, 10].into()], ..Egress::default() };
    let config = Config { egress, own: Addresses::default(), timers: Timers::new(None), fitness: Fitness::Fit };
    let mut now = Instant::now();
    let mut election = Election::new(config, (1, 0), now);
    while let [pause, length, rest @ ..] = bytes {
        let wire;
        (wire, bytes) = rest.split_at(rest.len().min((*length).into()));
        now += Duration::from_millis(10) * (*pause).into() + Duration::from_micros(1);
        if let Ok(heartbeat) = Heartbeat::open(&key.sign(wire.into()), &key) {
            assert_eq!(Heartbeat::open(&heartbeat.seal(&key), &key).as_ref(), Ok(&heartbeat));
            election.receive(heartbeat, pause % 2 == 0, now);
        }
        if election.advance(now).contains(&Action::AskRouter) {
            election.router_answered();
        }
        assert!(election.deadline() > now, "the caller would spin");
        let longest = Timers::new(None).detection();
        assert!(election.forwarding().lease.is_none_or(|lease| lease.until < now + longest), "peers would not wait");
    }
    election.outcome().holder.is_some()
}

//! Announces the external address, and keeps asking the external gateway whether it is there.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::watch;

use super::monitor_config::{MonitorConfig, Reachability, Target};
use super::sockets;
use crate::Family;
use crate::protocol::Mac;
use crate::protocol::bfd::Timers;
use crate::protocol::neighbour::{Message, Neighbours};

const FASTEST: Duration = Duration::from_millis(100);
const FIRST_LOOKS: Duration = Duration::from_millis(10);
const SLOWEST: Duration = Duration::from_secs(1);
/// Questions are counted and not time, so that a starved process does not blame the gateway.
const MISSES_TO_FAIL: u8 = 5;
const ANSWERS_TO_RECOVER: u8 = 3;
const ANNOUNCEMENTS: u32 = 3;

pub async fn run(
    mut config: watch::Receiver<MonitorConfig>,
    verdict: watch::Sender<Reachability>,
) -> anyhow::Result<()> {
    let timers = config.clone();
    loop {
        let target = config.borrow_and_update().target;
        verdict.send_replace(Reachability::Unknown);
        let work = async {
            match target {
                Some(target @ Target { mac: Some(mac), .. }) => return ask(target, mac, &timers, &verdict).await,
                // A link without ARP has nobody to ask, so its carrier decides.
                Some(_) => drop(verdict.send_replace(Reachability::Answering)),
                None => {}
            }
            std::future::pending().await
        };
        tokio::select! {
            result = work => return result,
            changed = config.wait_for(|config| config.target != target) => drop(changed?),
        }
    }
}

async fn ask(
    target: Target,
    mac: Mac,
    config: &watch::Receiver<MonitorConfig>,
    verdict: &watch::Sender<Reachability>,
) -> anyhow::Result<()> {
    let neighbours = Neighbours::new(target.address, target.gateway).context("the gateway is of another family")?;
    let mut socket = sockets::neighbours(target.link, Family::of(target.address), false)
        .context("cannot probe the external gateway, which needs NET_RAW")?;
    let (began, mut announced) = (Instant::now(), 0);
    let mut probes = ProbeHistory::default();
    // Only a question that follows a miss is broadcast: it finds a gateway that moved, and spares the network otherwise.
    let mut answered_from = None;
    loop {
        // A frame that cannot be sent is a question that is not answered.
        if announced < ANNOUNCEMENTS && began.elapsed() >= SLOWEST * announced {
            let _ = socket.send(&neighbours.announcement(mac));
            announced += 1;
        }
        let _ = socket.send(&neighbours.question(mac, answered_from));
        let pause = probes.pause(config.borrow().timers);
        let (asked, is_first) = (Instant::now(), probes.verdict == Reachability::Unknown);
        answered_from = None;
        // The pod's readiness waits for the first answer, so that is looked for early.
        while asked.elapsed() < pause && answered_from.is_none() {
            tokio::time::sleep(if is_first { FIRST_LOOKS } else { pause }).await;
            let mut frame = [0; 128];
            while let Ok(length) = socket.read(&mut frame) {
                if let Some(Message::Answer { about, mac }) = Message::parse(&frame[..length])
                    && about == target.gateway
                {
                    answered_from = Some(mac);
                }
            }
        }
        let current = probes.count(answered_from.is_some());
        verdict.send_if_modified(|previous| std::mem::replace(previous, current) != current);
    }
}

/// Turns a series of answers and misses into a verdict that does not flap.
#[derive(Default)]
struct ProbeHistory {
    verdict: Reachability,
    answers: u8,
    misses: u8,
}

impl ProbeHistory {
    fn count(&mut self, answered: bool) -> Reachability {
        (self.answers, self.misses) =
            if answered { (self.answers.saturating_add(1), 0) } else { (0, self.misses.saturating_add(1)) };
        if self.misses >= MISSES_TO_FAIL {
            self.verdict = Reachability::Silent;
        } else if self.answers >= ANSWERS_TO_RECOVER || (answered && self.verdict == Reachability::Unknown) {
            self.verdict = Reachability::Answering;
        }
        self.verdict
    }

    /// A gateway that wants fast failover pays for it with more questions.
    fn pause(&self, timers: Option<Timers>) -> Duration {
        match (self.verdict, timers) {
            (Reachability::Unknown, _) => FASTEST,
            (_, None) => SLOWEST,
            (_, Some(timers)) => {
                let detection = Duration::from_micros(timers.min_tx.into()) * timers.multiplier.get().into();
                (detection / 3).clamp(FASTEST, SLOWEST)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(history: &str) -> Reachability {
        let mut probes = ProbeHistory::default();
        history.chars().map(|outcome| probes.count(outcome == '+')).last().unwrap()
    }

    #[test]
    fn the_first_answer_is_enough_at_the_start() {
        assert_eq!(verdict("--"), Reachability::Unknown);
        assert_eq!(verdict("--+"), Reachability::Answering);
    }

    #[test]
    fn only_five_misses_in_a_row_are_a_failure() {
        assert_eq!(verdict("+----+----"), Reachability::Answering);
        assert_eq!(verdict("+-----"), Reachability::Silent);
    }

    #[test]
    fn recovery_takes_three_answers_in_a_row() {
        assert_eq!(verdict("+-----++-++"), Reachability::Silent);
        assert_eq!(verdict("+-----+++"), Reachability::Answering);
    }
}

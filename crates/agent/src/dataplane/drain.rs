//! Decides when a terminating pod is no longer a next hop. The agent has no API to ask, so it watches its traffic.

use std::time::{Duration, Instant};

/// The controller's time to take the next hop out, even if nothing is being sent just now.
const AT_LEAST: Duration = Duration::from_secs(2);
const QUIET: Duration = Duration::from_secs(1);
/// Ends a drain that no controller answers before the kubelet kills the container, which it does after 30 seconds.
const AT_MOST: Duration = Duration::from_secs(28);

pub struct Drain {
    began: Instant,
    packets: Option<u64>,
    last_packet: Instant,
}

impl Drain {
    pub fn begin(now: Instant) -> Self {
        Self { began: now, packets: None, last_packet: now }
    }

    /// The pod is still needed, however quiet it is.
    pub fn prolong(&mut self, now: Instant) {
        self.last_packet = now;
    }

    /// Takes the count of packets forwarded from inside so far, if it could be read.
    pub fn is_over(&mut self, packets: Option<u64>, now: Instant) -> bool {
        if packets != self.packets {
            self.packets = packets;
            self.last_packet = now;
        }
        now >= (self.last_packet + QUIET).clamp(self.began + AT_LEAST, self.began + AT_MOST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tenth of a second at which the drain ends, when traffic stops at the tenth `busy_until`.
    fn end(busy_until: u64) -> Option<u64> {
        let start = Instant::now();
        let mut drain = Drain::begin(start);
        (0..1000).find(|tenth| drain.is_over(Some(busy_until.min(*tenth)), start + Duration::from_millis(tenth * 100)))
    }

    #[test]
    fn an_idle_pod_waits_two_seconds() {
        assert_eq!(end(0), Some(20));
    }

    #[test]
    fn a_busy_pod_waits_for_a_second_of_quiet() {
        assert_eq!(end(50), Some(60));
    }

    #[test]
    fn traffic_that_never_stops_does_not_outlast_the_grace_period() {
        assert_eq!(end(u64::MAX), Some(280));
    }
}

//! The election's times, which all follow from one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::Bfd;

const FASTEST_MS: u32 = 300;
const SLOWEST_MS: u32 = 3000;
const WITHOUT_BFD_MS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timers {
    detection_ms: u32,
}

impl Timers {
    pub(super) const FASTEST: Self = Self { detection_ms: FASTEST_MS };
    pub(super) const SLOWEST: Self = Self { detection_ms: SLOWEST_MS };

    /// As fast as OVN notices a dead replica, within limits.
    pub fn new(bfd: Option<&Bfd>) -> Self {
        Self { detection_ms: bfd.map_or(WITHOUT_BFD_MS, |bfd| bfd.min_tx.saturating_mul(bfd.multiplier.into())) }
    }

    /// The silence after which a replica is taken for dead.
    pub fn detection(self) -> Duration {
        Duration::from_millis(self.detection_ms.clamp(FASTEST_MS, SLOWEST_MS).into())
    }

    /// Between heartbeats.
    pub fn interval(self) -> Duration {
        self.detection() / 6
    }

    /// The interval that it lacks of the detection time allows for late answers, and for clocks that run apart.
    pub fn lease(self) -> Duration {
        self.interval() * 5
    }
}

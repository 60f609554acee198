//! The election's one message. It says all of its sender's state, so any number may be lost.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Timers;
use crate::protocol::{Key, Mac, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub pod: String,
    pub stamp: Stamp,
    /// The latest stamp of the recipient's that the sender has seen. A recorded message cannot have a recent one.
    pub echo: Option<Stamp>,
    /// Set in the answer to a heartbeat that could not be verified, which is itself not answered.
    pub is_answer: bool,
    pub addresses: Addresses,
    pub timers: Timers,
    pub role: Role,
    pub fitness: Fitness,
    /// The latest term that the sender knows of. Each new holder begins one.
    pub term: u64,
    /// The latest term whose connections the sender has had whole.
    pub copied_term: u64,
    pub table: Table,
    /// From the holder: whether the recipient has its connections now.
    pub recipient_is_current: bool,
    /// From the holder: the egress addresses that no other host has, which a successor may announce at once.
    pub announced: Vec<IpAddr>,
}

/// A moment in one run of an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Drawn at random when the agent starts.
    pub run: u64,
    /// Since it started.
    pub nanoseconds: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub internal: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
    /// Of the internal interface.
    pub mac: Mac,
}

/// `to` and `from` name another agent's run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Standby,
    Claiming,
    Holding,
    /// Still holds, and takes no new connection, so that the successor can have them all.
    Offering {
        to: u64,
    },
    /// A standby that translates what the holder relays to it. The holder relays only once it has stopped translating, so
    /// no packet is lost and no two replicas translate at once.
    Accepting {
        from: u64,
    },
    Released {
        to: u64,
        term: u64,
    },
}

impl Role {
    pub fn holds(self) -> bool {
        matches!(self, Self::Holding | Self::Offering { .. })
    }

    /// Whether others must not claim the addresses.
    pub(super) fn claims(self) -> bool {
        !matches!(self, Self::Standby | Self::Accepting { .. })
    }
}

/// From worst to best. The addresses move only to a replica that is fitter than their holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fitness {
    /// The external gateway does not answer it.
    NoRouter,
    /// It cannot forward.
    Faulty,
    Terminating,
    /// It has no BGP session, or lacks the addresses of listed names.
    Unprepared,
    /// It failed `spec.probe`, which a standby did when it last held.
    ProbeFailed,
    /// Its BFD session is down, so OVN sends it nothing but what other replicas relay.
    NoSession,
    Fit,
}

/// A replica's connection table, when it last held the addresses or heard from their holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Table {
    Behind,
    Current,
    Original,
}

impl Fitness {
    pub(super) fn can_hold(self) -> bool {
        self >= Self::Terminating
    }

    /// Whether a holder's connections go on while it waits for a successor to have them all.
    pub(super) fn can_wait(self) -> bool {
        matches!(self, Self::Terminating | Self::ProbeFailed)
    }
}

impl Heartbeat {
    pub fn seal(&self, key: &Key) -> Vec<u8> {
        key.seal(self)
    }

    pub fn open(bytes: &[u8], key: &Key) -> Result<Self, Refusal> {
        key.open(bytes)
    }

    /// The greatest claims addresses that nobody holds. Having the connections counts for more than being fit, as the
    /// holder can pass both on.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        (self.fitness.can_hold(), self.copied_term, self.table, self.fitness, self.stamp.run)
    }
}

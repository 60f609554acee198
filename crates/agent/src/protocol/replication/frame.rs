//! What the holder tells a standby.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The run of the agent that sends it.
    pub holder: u64,
    pub begins_snapshot: bool,
    pub changes: Vec<Change>,
    /// What has not been sent since the snapshot began is no longer there.
    pub ends_snapshot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Put(Entry),
    Remove(Tuple),
}

/// A connection as its source sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tuple {
    pub protocol: Protocol,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub tuple: Tuple,
    /// The source as the destination sees it.
    pub egress: SocketAddr,
    /// For how many more seconds it may be idle.
    pub timeout: u32,
    pub is_answered: bool,
    /// Whether the kernel keeps it when the table is full.
    pub is_assured: bool,
}

impl Change {
    pub fn tuple(&self) -> Tuple {
        match self {
            Self::Put(entry) => entry.tuple,
            Self::Remove(tuple) => *tuple,
        }
    }
}

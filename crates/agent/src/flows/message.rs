//! The stream between an agent and a controller. The agent opens it with [`VERSION`], and each message follows its length.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Messages have no field names, so any change to them needs a new version.
pub const VERSION: u8 = 2;
/// No message is longer.
pub const MOST_BYTES: usize = 1 << 20;

/// A translated connection. A protocol without ports has 0, and ICMP has its identifier as the source's and the egress port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Flow {
    pub protocol: u8,
    pub source: SocketAddr,
    /// The source as the destination sees it.
    pub egress: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub packets: u64,
    /// IP headers included.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Open,
    /// This replica carries it no longer, and another may.
    HandedOver,
    /// The same after both of TCP's FINs. The next replica has seen neither, and would never call it ended.
    HandedOverClosing,
    Ended,
    /// Its destination is not listed, so its first packet was dropped. It has no egress address, and repeats its source there.
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    pub flow: Flow,
    /// When this kernel made its entry. Every time here is in nanoseconds since the Unix epoch.
    pub began: u64,
    /// Whether another replica opened it.
    pub is_copy: bool,
    pub state: State,
    pub outbound: Counts,
    pub inbound: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub at: u64,
    /// The agent has started or missed events, and so cannot know which of these it has reported before.
    pub may_repeat: bool,
    /// No event is left, so every connection that began before one which has been reported has been too.
    pub has_all_events: bool,
    /// Every connection that it carried at this time has been reported since. The greatest time says that it has stopped
    /// recording.
    pub complete_as_of: Option<u64>,
    pub observations: Vec<Observation>,
}

/// The agent's message is one of these, and then the batch if it has a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// Drawn at random when the agent starts.
    pub run: u64,
    pub number: Option<u64>,
    /// The leading controller has written out all batches before this one.
    pub acknowledged: u64,
    /// Records that were lost just before this batch.
    pub lost: u64,
}

/// The controller's message. Its first says where to begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub run: u64,
    /// The first batch that it lacks.
    pub next: u64,
    /// Whether it has written out those before, as only the leader does.
    pub is_written: bool,
}

pub fn encode(part: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(part).unwrap_or_default()
}

/// Returns the rest of the message too.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), postcard::Error> {
    postcard::take_from_bytes(bytes)
}

//! Bidirectional Forwarding Detection (RFC 5880) in asynchronous mode, without I/O.

mod packet;
mod session;

pub use packet::{Malformed, Packet, State};
pub use session::{Session, Timers};

/// The UDP port of single-hop sessions (RFC 5881).
pub const PORT: u16 = 3784;

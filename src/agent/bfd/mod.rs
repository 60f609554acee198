//! Bidirectional Forwarding Detection (RFC 5880) in asynchronous mode, without I/O.

mod packet;
mod session;

pub use packet::{Malformed, Packet, State};
pub use session::{Session, Timers};

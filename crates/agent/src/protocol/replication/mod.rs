//! Copies the holder's connections into each standby's kernel, so that a takeover has nothing left to do.
//!
//! The holder sends one frame at a time over TCP, and waits until the standby has applied it. A stream begins with a
//! snapshot of the whole table, between whose entries the kernel's events flow. The snapshot is repeated after events
//! were lost, and every minute: a busy connection causes no events, and its copy would expire.

mod channel;
mod frame;
mod receiver;
mod sender;

pub use channel::{Channel, MOST_BYTES, Nonce, Side};
pub use frame::{Change, Entry, Frame, Protocol, Tuple};
pub use receiver::{BOTH_FINS, DESTINATION_FIN, Operation, Receiver, SOURCE_FIN};
pub use sender::{Progress, Sender};

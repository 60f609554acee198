//! Messages and state machines. Each is given the time, and returns what to send.

mod authentication;
pub mod bfd;
pub mod dns;
pub mod election;
pub mod learnt;
#[cfg(target_os = "linux")]
pub(crate) mod neighbour;
pub mod probe;
pub mod replication;

pub use authentication::{Key, Refusal};

pub type Mac = [u8; 6];

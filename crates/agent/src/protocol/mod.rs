//! Messages and state machines. Each is given the time, and returns what to send.

pub mod bfd;
#[cfg(target_os = "linux")]
pub(crate) mod neighbour;

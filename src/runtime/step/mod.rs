//! The pure half of the control loop: what a module's step sees, what it returns, and parts to build one from.

#![deny(clippy::disallowed_methods)]

mod key_queue;
mod mode;
mod ovn_session;
mod reconciler;
mod rivals;
mod time;
mod timers;

pub(crate) use self::{
    key_queue::{KeyQueue, Plan},
    ovn_session::{Access, OvnSession},
    rivals::{Goal, Rivals},
    timers::{Backoff, Timers},
};
pub use self::{
    mode::Mode,
    ovn_session::{LockError, OvnReply, OvnRequest, OvnSeen},
    reconciler::{Counts, Finished, Observed, Reconciler, Write},
    time::Time,
};

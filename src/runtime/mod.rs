//! What every module's controller stands on.
//!
//! ```text
//! API server ──> watch ──> store ──> control_loop ──> a module's step ──> writes, while `lease` says that it leads
//!                            └─────> admission, on every replica
//! ```
//!
//! [`step`] is pure. The rest is I/O.

#![allow(clippy::disallowed_methods, reason = "this is where the clock is read")]

mod api_writer;
mod client;
mod context;
mod control_loop;
pub(crate) mod discovery;
mod health;
pub(crate) mod key_secret;
mod lease;
pub(crate) mod metrics;
mod module;
mod observer;
pub(crate) mod operations;
mod ovn_backend;
pub(crate) mod published;
mod raw_object;
mod recorder;
mod releases;
mod replicas;
pub mod step;
mod store;
mod thread;
mod watch;
mod write_pacer;

pub(crate) use self::{
    api_writer::perform,
    context::Runtime,
    control_loop::Backend,
    health::{BackendKind, Health, ReplicaStatus},
    lease::Elector,
    module::{Host, Module},
    ovn_backend::OvnBackend,
    recorder::Recorder,
    releases::Releases,
    replicas::Replicas,
    thread::run_on_thread,
};
pub use self::{
    client::{MANAGER, api, describe_error},
    store::{Inbox, Store},
    watch::{PAGE, Watches},
};

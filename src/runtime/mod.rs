//! What every module's controller stands on.
//!
//! ```text
//! API server ──> watch ──> store ──> inbox ──> a module's controller, while `lease` says that it leads
//!                            └─────> admission, on every replica
//! ```

mod apart;
mod controller;
mod decoded;
pub mod events;
mod lease;
pub mod metrics;
mod module;
mod observer;
pub mod operations;
mod retry;
mod store;
mod watch;
mod write;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};

pub use self::{
    apart::apart,
    controller::{Controller, Need, Plan},
    lease::{Elector, Leadership},
    module::{Host, Module},
    observer::Observer,
    retry::Retries,
    store::{Inbox, Store},
    watch::{PAGE, Watches},
    write::{Failure, Verb, Write},
};
use crate::api::Kind;

/// The field manager of our writes, and the controller named in our events.
pub const MANAGER: &str = "postern";

/// How much a module does. Each mode includes the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Mode {
    /// Nothing
    Off,
    /// Serve its webhooks
    Admit,
    /// Also log what it would change
    Observe,
    /// Also make those changes
    Manage,
}

/// The parts that modules share.
#[derive(Clone)]
pub struct Runtime {
    pub client: Client,
    pub store: Store,
    pub leadership: Leadership,
    pub events: events::Events,
    pub metrics: metrics::Controllers,
}

/// Untyped access to a kind, in one namespace or, for `None`, in all.
pub fn api(client: &Client, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource {
        group: kind.group.into(),
        version: kind.version.into(),
        api_version: kind.api_version(),
        kind: kind.name.into(),
        plural: kind.plural.into(),
    };
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// A client error in words for a user: the API server's own message, or the whole chain of causes.
pub fn explain(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        kube::Error::Service(cause) if cause.to_string().contains("(Connect)") => {
            let root = anyhow::Chain::new(&*cause).last().map(ToString::to_string).unwrap_or_default();
            format!("cannot connect to the API server: {root}; check the kubeconfig's context, and the network")
        }
        other => format!("{:#}", anyhow::Error::new(other)),
    }
}

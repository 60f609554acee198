//! A real Kubernetes and OVN cluster in Linux namespaces, and what a test needs to use it. See `docs/lab.md`.
//!
//! ```no_run
//! use lab::{Lab, OUTSIDE_V4};
//!
//! # fn main() -> anyhow::Result<()> {
//! let lab = Lab::attach()?;
//! let scope = lab.scope("example")?;
//! let pod = scope.pod("client").label("app", "api").start()?;
//! scope.gateway("exit", "
//!     external: {subnet: external, ips: [198.51.100.10]}
//!     sources: [{pods: {podSelector: {matchLabels: {app: api}}}}]")?.ready()?;
//! pod.until_seen_as(OUTSIDE_V4, "198.51.100.10".parse()?)?;
//! # Ok(())
//! # }
//! ```
#![cfg(target_os = "linux")]

mod addresses;
mod agent;
mod api;
mod api_server;
mod bfd_port;
mod cache;
pub mod cli;
mod component;
mod credentials;
mod definitions;
mod demo;
mod dns;
mod echo;
mod faults;
mod flows;
mod gateway;
mod handle;
mod image;
mod install;
mod kube_ovn;
mod lifecycle;
mod machine;
mod multicluster;
mod net;
mod northbound;
mod oci;
pub mod openstack;
mod plug;
mod pod;
mod postern_image;
mod process;
mod router;
mod sandbox;
mod scope;
mod senders;
mod standin;
mod state;
mod wait;
mod wiring;
mod zone;

pub use addresses::*;
pub use api::{Api, Json, Kind};
pub use api_server::{ApiServer, Daemon, free_ports, tool};
pub use cache::{jq, monitoring};
pub use dns::{CLUSTER_DNS, Lookup};
pub use echo::{Connection, Server};
pub use faults::{Leaks, Link, Undo};
pub use flows::{Check, Flows};
pub use gateway::Gateway;
pub use handle::Lab;
pub use multicluster::HUB_PROJECT;
pub use net::Net;
pub use pod::{Pod, PodBuilder};
pub use process::Run;
pub use router::{OFFERED, ROUTER_ASN};
pub use sandbox::{Postern, Sandbox, check, on_loopback};
pub use scope::Scope;
pub use senders::Senders;
pub use standin::kube_ovn_definitions;
pub use wait::{PATIENCE, eventually, throughout, within};

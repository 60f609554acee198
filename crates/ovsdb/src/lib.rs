//! An OVSDB client (RFC 7047, with the extensions of ovsdb-server(7)).
//!
//! ```text
//! Client ── commands ──> session ──> connection ──> server
//!    └── reads ──> Replica <── updates ──┘
//! ```
//!
//! One task owns the socket and is the only writer of the [`Replica`], which the caller defines.

mod client;
mod config;
mod connection;
mod endpoint;
mod error;
mod frame;
mod member;
mod message;
mod operation;
mod replica;
mod session;
mod shared;
mod supervisor;
mod tls;
mod value;

pub use client::Client;
pub use config::{Config, Limits, Location};
pub use endpoint::{Endpoint, Endpoints, InvalidEndpoint};
pub use error::Error;
pub use operation::{Condition, Mutation, Operation};
pub use replica::{Change, Replica, Schema, Selection};
pub use shared::{Link, Stats};
pub use tls::{Pem, Tls};
pub use value::{Atom, Datum, Row, Uuid};

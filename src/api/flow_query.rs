//! `FlowQuery`: how `postern flows` asks the controller.
//!
//! It is created as a dry run, and the mutating webhook writes the answer into it. So the API server authenticates the user,
//! and RBAC decides who may ask in a namespace. An aggregated API would do that too, but while it is down no namespace of
//! the cluster can be deleted.

use std::{collections::BTreeMap, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Kind;

pub const KIND: Kind = Kind { group: "postern.dev", version: "v2", name: "FlowQuery", plural: "flowqueries" };

/// A record must match every field that is set.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// A gateway of this namespace. Without one, the records are those of this namespace's pods.
    pub gateway: Option<String>,
    /// Asks for the records of every gateway.
    pub all_namespaces: bool,
    pub source_namespace: Option<String>,
    pub pod: Option<String>,
    #[schemars(with = "Option<String>")]
    pub destination: Option<ipnet::IpNet>,
    pub destination_port: Option<u16>,
    #[serde(rename = "egressIP")]
    #[schemars(with = "Option<String>")]
    pub egress_ip: Option<IpAddr>,
    pub egress_port: Option<u16>,
    /// The connection was open at some moment from this time on, in milliseconds since the Unix epoch.
    pub since: Option<i64>,
    /// And up to this one.
    pub until: Option<i64>,
    /// Whether connections that have not ended are wanted too.
    pub open: bool,
    /// Whether only denied connections are wanted.
    pub denied: bool,
    /// For each replica of the controller that has answered, its last `next`.
    pub cursors: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// One line of JSON for each record.
    pub records: String,
    /// The run of the controller that answers. Each numbers its records by itself.
    pub replica: String,
    /// Where to go on.
    pub next: u64,
    /// Whether there are more already.
    pub more: bool,
    /// Why records may be missing.
    pub warnings: Vec<String>,
    /// Why there is no answer.
    pub error: String,
}

//! The HTTPS server that the API server calls for admission and conversion. It knows no kind's rules.
//!
//! ```text
//! server ──> routes ──> admission  ──> dyn Admission     POST /validate/<module>, /mutate/<module>
//!   │          │   └──> conversion ──> dyn Conversion    POST /convert
//! connections  budget
//! ```

#![allow(clippy::disallowed_methods, reason = "a server reads the clock")]

mod admission;
mod answer;
mod budget;
mod connections;
mod conversion;
pub mod limits;
mod metrics;
mod object;
mod refusal;
mod routes;
mod server;
#[cfg(test)]
mod tests;

use futures::future::BoxFuture;
use k8s_openapi::api::authentication::v1::UserInfo;
use serde::Deserialize;
use serde_json::Value;

pub use self::{
    routes::{Routes, Token},
    server::serve,
};
use crate::api::Findings;

/// What the requester is doing to the object.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    #[default]
    Create,
    Update,
    Delete,
    Connect,
}

/// One admission request.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub operation: Operation,
    /// The group of the resource, which for a subresource such as `scale` is not that of `object`.
    pub group: String,
    pub version: String,
    pub resource: String,
    pub sub_resource: Option<String>,
    pub namespace: String,
    /// Empty while the API server has yet to generate the name.
    pub name: String,
    pub user: UserInfo,
    /// Null on deletion. Neither object has its managed fields.
    pub object: Value,
    /// Null on creation.
    pub old_object: Value,
    pub dry_run: bool,
}

/// A module's admission rules.
pub trait Admission: Send + Sync + 'static {
    /// Any error denies the request. Warnings reach the requester either way.
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings>;

    /// Edits `object`, a copy of the request's. The difference is sent as a JSON patch.
    fn mutate(&self, _request: &Request, _object: &mut Value) {}

    /// Goes on from [`mutate`](Self::mutate), with edits for which the API server must be asked something.
    fn complete<'a>(&'a self, _request: &'a Request, _object: &'a mut Value) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Judges the request as those two left it, for rules that have no validating webhook of their own. An error denies
    /// it, though a later webhook might still have changed it. Without an error the findings are dropped.
    fn screen<'a>(&'a self, _request: &'a Request) -> BoxFuture<'a, Findings> {
        Box::pin(async { Findings::default() })
    }

    /// All that is wrong with a request which the API server's schema is about to refuse for only some of it. The
    /// errors are sent as warnings, because a later webhook may yet put the object right.
    fn forewarn<'a>(&'a self, _request: &'a Request) -> BoxFuture<'a, Findings> {
        Box::pin(async { Findings::default() })
    }
}

/// Conversion between the versions of a custom resource.
pub trait Conversion: Send + Sync + 'static {
    /// Returns `object` as `api_version`, which may be the version that it already has.
    fn convert(&self, object: Value, api_version: &str) -> Result<Value, String>;
}

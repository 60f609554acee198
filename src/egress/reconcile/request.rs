//! What the step asks for, besides plain writes to the API server.

use std::collections::BTreeMap;

use agent::report::Report;
use serde_json::Value;

use crate::{
    api::Key,
    runtime::step::{OvnReply, OvnRequest},
};

#[derive(Debug)]
pub enum EgressRequest {
    Ovn(OvnRequest),
    /// Read the latest warning event of each of a gateway's pods with these UIDs.
    ListWarnings(Key, Vec<String>),
    /// Wait briefly until the API server uses this revision of the webhooks that hold pods.
    ProbeWebhooks(String),
    /// Create this pod of a gateway as a dry run.
    TryPod(Key, Value),
    /// Wait until the last report in this pod's log is another than the one that is known.
    AwaitReport(Key, Option<Report>),
}

#[derive(Debug)]
pub enum EgressReply {
    Ovn(OvnReply),
    /// By UID, or `None` if they could not be read.
    Warnings(Key, Option<BTreeMap<String, String>>),
    WebhooksProbed(Result<(), String>),
    PodTried(Key, Result<(), String>),
    /// `None` if the log ended, or there was none for a long time.
    Reported(Key, Result<Option<Report>, String>),
}

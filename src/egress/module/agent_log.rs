//! Reads an agent's reports from its log.

use std::time::Duration;

use agent::report::Report;
use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::LogParams};

use crate::{
    api::{Key, gateway::AGENT_CONTAINER},
    runtime::describe_error,
};

/// An agent repeats its report before it has written so many other lines, unless it is very busy.
const LINES: i64 = 500;
/// Of one request, so that a pod with another image cannot fill the controller's memory.
const MOST_BYTES: i64 = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(15);
/// A stream can die without a word.
const LONGEST_WAIT: Duration = Duration::from_mins(2);

/// Returns once the last report is another than `known`, or with `None` after a while.
pub async fn next_report(client: &Client, pod: &Key, known: Option<&Report>) -> Result<Option<Report>, String> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let container = Some(AGENT_CONTAINER.into());
    let params =
        LogParams { container, tail_lines: Some(LINES), limit_bytes: Some(MOST_BYTES), ..LogParams::default() };
    // A stream does not say where the old lines end, so those are read first.
    let old = tokio::time::timeout(TIMEOUT, api.logs(&pod.name, &params)).await;
    let old = old.map_err(|_| "its kubelet did not answer")?.map_err(describe_error)?;
    let seen = match old.lines().rev().find_map(Report::parse) {
        Some((_, report)) if known != Some(&report) => return Ok(Some(report)),
        last => last.map_or(0, |(number, _)| number),
    };
    let follow = async {
        let stream = api.log_stream(&pod.name, &LogParams { follow: true, ..params }).await.map_err(describe_error)?;
        let mut lines = std::pin::pin!(stream.lines());
        while let Some(line) = lines.try_next().await.map_err(|error| error.to_string())? {
            if let Some((_, report)) = Report::parse(&line).filter(|(number, it)| *number > seen && known != Some(it)) {
                return Ok(Some(report));
            }
        }
        Ok(None)
    };
    tokio::time::timeout(LONGEST_WAIT, follow).await.unwrap_or(Ok(None))
}

//! Whether each replica reaches what its modules write to, as its metrics tell.

use std::time::Duration;

use anyhow::Context;
use axum::http::Request;
use kube::Client;

use super::{Report, installation::Installation};
use crate::{
    api::{View, views::Pod},
    cli::{
        live::{self, Listed},
        settings::Controller,
    },
    input, runtime,
};

/// The gauges of the two modules that follow OVN.
const OVN: [&str; 2] = ["postern_ovn_connected", "postern_networks_ovn_connected"];

pub async fn inspect(installation: &Installation<'_>, report: &mut Report) -> Listed<()> {
    let Installation { client, controller } = installation;
    let namespace = input::key(&controller.0).namespace;
    let port = controller.flag("metrics-port").unwrap_or("9444");
    let mut replicas = Vec::new();
    for pod in live::list(client, Pod::KIND, Some(&namespace), Some(Controller::LABEL)).await? {
        let name = input::key(&pod).name;
        match get(client, &format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/metrics")).await {
            Ok(metrics) => replicas.push((name, metrics)),
            Err(error) => report.notes.push(format!("{name} could not be asked about its backends: {error:#}")),
        }
    }
    judge(&replicas, controller.flag("ovn-northbound").unwrap_or_default(), &installation.logs(), report);
    Ok(())
}

/// `replicas` holds each pod's name and metrics. A module that has no backend in its mode has no gauge.
fn judge(replicas: &[(String, String)], endpoints: &str, logs: &str, report: &mut Report) {
    let showing = |gauges: &[&str], raised: bool| -> Vec<&str> {
        let shows = |line: &str| {
            line.split_once(' ').is_some_and(|(name, value)| gauges.contains(&name) && value.starts_with('1') == raised)
        };
        replicas.iter().filter(|(_, metrics)| metrics.lines().any(shows)).map(|(pod, _)| pod.as_str()).collect()
    };
    let cut_off = showing(&OVN, false);
    if cut_off.is_empty() && !showing(&OVN, true).is_empty() {
        report.fact("OVN", format!("connected to {endpoints}"));
    }
    for pod in cut_off {
        let fix = format!("compare the chart's ovn values with `postern preflight`, and {logs}");
        report.problem(format!("{pod} cannot reach OVN at {endpoints}"), fix);
    }
    for pod in showing(&["postern_hub_connected"], false) {
        let fix = format!("check the Secret of modules.exports.secretName, and {logs}");
        report.problem(format!("{pod} cannot reach KubeSlice's hub"), fix);
    }
    for pod in showing(&["postern_cloud_routes_failing"], true) {
        let fix = format!("check the Secret of modules.cloudRoutes.secretName, and see the log of {pod}");
        report.problem(format!("{pod} cannot read the cloud's routes, or cannot write some"), fix);
    }
}

async fn get(client: &Client, path: &str) -> anyhow::Result<String> {
    let answer = client.request_text(Request::get(path).body(Vec::new())?);
    let answer = tokio::time::timeout(Duration::from_secs(3), answer).await.context("it did not answer")?;
    answer.map_err(runtime::explain).map_err(anyhow::Error::msg)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(metrics: &str) -> String {
        let mut report = Report::default();
        judge(&[("a".into(), metrics.into())], "tcp:x", "see the log", &mut report);
        report.to_string()
    }

    #[test]
    fn each_modules_lost_backend_is_a_problem() {
        for (gauge, healthy, words) in [
            ("postern_ovn_connected", 1, "a cannot reach OVN at tcp:x"),
            ("postern_networks_ovn_connected", 1, "a cannot reach OVN at tcp:x"),
            ("postern_hub_connected", 1, "a cannot reach KubeSlice's hub"),
            ("postern_cloud_routes_failing", 0, "a cannot read the cloud's routes"),
        ] {
            assert!(said(&format!("# TYPE {gauge} gauge\n{gauge} {healthy}\n")).contains("No problems"), "{gauge}");
            assert!(said(&format!("{gauge} {}\n", 1 - healthy)).contains(words), "{gauge}");
        }
        assert!(!said("postern_leader 0\n").contains("OVN"));
    }
}

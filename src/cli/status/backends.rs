//! Whether each replica reaches what its modules write to, as it tells at `/status`.

use std::time::Duration;

use anyhow::Context;
use axum::http::Request;
use kube::Client;

use super::{StatusReport, installation::Installation};
use crate::{
    api::{View, views::Pod},
    cli::{
        live::{self, Listed},
        settings::Controller,
    },
    input,
    runtime::{self, BackendKind, ReplicaStatus},
};

pub async fn inspect(installation: &Installation<'_>, report: &mut StatusReport) -> Listed<()> {
    let Installation { client, controller: Controller { key, published, .. } } = installation;
    let Some(published) = published else { return Ok(()) };
    let (namespace, port) = (&key.namespace, published.metrics_port);
    let labels = format!("{},app.kubernetes.io/instance={}", Controller::LABEL, key.name);
    for pod in live::list(client, Pod::KIND, Some(namespace), Some(&labels)).await? {
        let name = input::key(&pod).name;
        match get(client, &format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/status")).await {
            Ok(status) => describe(&name, &status, &installation.logs(), report),
            Err(error) => report.notes.push(format!("{name} could not be asked about its backends: {error:#}")),
        }
    }
    Ok(())
}

fn describe(pod: &str, status: &ReplicaStatus, logs: &str, report: &mut StatusReport) {
    let endpoints = &status.northbound;
    if !status.reaches_api_server {
        report.problem(format!("{pod} cannot reach the API server"), format!("check its node's network, and {logs}"));
    }
    for (module, release) in &status.standing_by {
        let fix = format!("uninstall one of the two releases, or turn {module} off in one");
        report
            .problem(format!("{pod} stands by, because the older release {release} manages the module {module}"), fix);
    }
    for module in &status.contested {
        let fix = "see `kubectl get events -A --field-selector reason=RivalWriter`, and the module's page in the docs";
        report.problem(format!("another controller undoes or refuses what the module {module} writes"), fix);
    }
    for (backend, works) in &status.backends {
        match (backend, works) {
            (BackendKind::Ovn, true) => report.fact("OVN", format!("connected to {endpoints}")),
            (_, true) => {}
            (BackendKind::Ovn, false) if let Some(cause) = &status.northbound_missing => {
                report.problem(format!("{pod} has not found OVN's northbound database"), cause);
            }
            (BackendKind::Ovn, false) => {
                let fix = format!("check kube-ovn's pods ovn-central, run `postern preflight`, and {logs}");
                report.problem(format!("{pod} cannot reach OVN at {endpoints}"), fix);
            }
            (BackendKind::NetworksOvn, false) => {
                let fix = format!("check modules.networks.northbound and the module's Secret, and {logs}");
                report.problem(format!("{pod} cannot reach the OVN of Networks"), fix);
            }
            (BackendKind::Hub, false) => {
                let fix =
                    format!("check modules.exports.hubEndpoint, hubNamespace and the module's Secret, and {logs}");
                report.problem(format!("{pod} cannot reach KubeSlice's hub"), fix);
            }
            (BackendKind::Cloud, false) => {
                let fix = format!("check the cloud's settings in the module's Secret, and see the log of {pod}");
                report.problem(format!("{pod} cannot read the cloud's routes, or cannot write some"), fix);
            }
        }
    }
}

async fn get(client: &Client, path: &str) -> anyhow::Result<ReplicaStatus> {
    let answer = client.request(Request::get(path).body(Vec::new())?);
    let answer = tokio::time::timeout(Duration::from_secs(3), answer).await.context("it did not answer")?;
    answer.map_err(runtime::describe_error).map_err(anyhow::Error::msg)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(backends: &[(BackendKind, bool)]) -> String {
        let status = ReplicaStatus {
            reaches_api_server: true,
            northbound: "tcp:x".into(),
            backends: backends.iter().copied().collect(),
            ..ReplicaStatus::default()
        };
        let mut report = StatusReport::default();
        describe("a", &status, "see the log", &mut report);
        report.to_string()
    }

    #[test]
    fn each_modules_lost_backend_is_a_problem() {
        for (backend, words) in [
            (BackendKind::Ovn, "a cannot reach OVN at tcp:x"),
            (BackendKind::NetworksOvn, "a cannot reach the OVN of Networks"),
            (BackendKind::Hub, "a cannot reach KubeSlice's hub"),
            (BackendKind::Cloud, "a cannot read the cloud's routes"),
        ] {
            assert!(said(&[(backend, true)]).contains("No problems"), "{backend:?}");
            assert!(said(&[(backend, false)]).contains(words), "{backend:?}");
        }
        assert!(!said(&[]).contains("OVN"));
    }
}

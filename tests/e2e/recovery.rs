//! Waits until Postern is over a fault.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lab::{Gateway, Json, Kind, Lab, RELEASE, RELEASE_NAMESPACE, eventually};

/// Any test may come next, so each of Postern's replicas must be over whatever this one did to the cluster.
pub fn until_recovered(lab: &Lab) -> Result<()> {
    eventually("Postern has recovered", || {
        for pod in lab.api().list(Kind::POD, RELEASE_NAMESPACE, lab::CONTROLLERS)? {
            ensure!(pod.condition("Ready")["status"] == "True", "{} is not Ready", pod.name());
            let path = format!("/api/v1/namespaces/{RELEASE_NAMESPACE}/pods/{}:9444/proxy/metrics", pod.name());
            let metrics = lab.kubectl(&["get", "--raw", &path])?;
            let lags = |line: &&str| {
                line.starts_with("postern_watch_stale_seconds") && !line.ends_with(" 0")
                    || *line == "postern_ovn_connected 0"
            };
            let lagging: Vec<_> = metrics.lines().filter(lags).collect();
            ensure!(lagging.is_empty(), "{} has {lagging:?}", pod.name());
        }
        ensure_webhook_serves(lab)
    })
}

pub fn until_controller_serves(lab: &Lab) -> Result<()> {
    eventually("the controller is ready", || ensure_webhook_serves(lab))
}

/// Ready pods are not enough: after a restart of the API server, Kubernetes can take many seconds to list them as endpoints.
fn ensure_webhook_serves(lab: &Lab) -> Result<()> {
    let deployment = lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?;
    let wanted = &deployment["spec"]["replicas"];
    ensure!(deployment["status"]["readyReplicas"] == *wanted, "its Deployment has {}", deployment["status"]);
    let of_service = format!("kubernetes.io/service-name={RELEASE}");
    let slices = lab.api().list(Kind::ENDPOINT_SLICE, RELEASE_NAMESPACE, &of_service)?;
    let ready = slices.iter().flat_map(|it| it["endpoints"].items()).filter(|it| it["conditions"]["ready"] == true);
    let pods: BTreeSet<&str> = ready.map(|endpoint| endpoint["targetRef"]["name"].text()).collect();
    ensure!(*wanted == pods.len(), "its Service has the endpoints {pods:?}");
    // The API server learns of the endpoints a moment later.
    let trial = Gateway::manifest("trial", "{external: {subnet: external}, sources: [{cidrs: [10.100.0.0/24]}]}");
    lab.kubectl_with(&["create", "--namespace=default", "--dry-run=server", "-f", "-"], &trial).map(drop)
}

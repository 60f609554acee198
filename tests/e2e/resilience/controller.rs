//! Postern's own pods: finding the leader, signalling its process, reading its metrics.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, Lab, RELEASE, RELEASE_NAMESPACE, Undo, eventually};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;

pub fn pods(lab: &Lab) -> Result<Vec<String>> {
    Ok(lab.api().list(Kind::POD, RELEASE_NAMESPACE, lab::CONTROLLERS)?.iter().map(|pod| pod.name().into()).collect())
}

/// Waits until a running pod other than `former` holds the Lease.
pub fn leader(lab: &Lab, former: &str) -> Result<String> {
    eventually("a replica leads", || {
        let lease = lab.api().get(Kind::LEASE, RELEASE_NAMESPACE, RELEASE)?;
        let holder = lease["spec"]["holderIdentity"].text().to_owned();
        ensure!(holder != former && pods(lab)?.contains(&holder), "the holder is {holder:?}");
        Ok(holder)
    })
}

/// The process of one of the lab's Postern pods, known by its pod's name and the node's network namespace.
pub fn process(lab: &Lab, pod: &str) -> Result<Pid> {
    let network = lab.net(&format!("{RELEASE_NAMESPACE}/{pod}"))?;
    let network = network.enter(|| Ok(fs::metadata("/proc/thread-self/ns/net")?.ino()))?;
    let variable = format!("POSTERN_POD_NAME={pod}");
    let is_it = |pid: &i32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
            && fs::metadata(format!("/proc/{pid}/ns/net")).is_ok_and(|found| found.ino() == network)
    };
    let mut pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.find(is_it).map(Pid::from_raw).with_context(|| format!("{pod} has no process"))
}

/// Ends a replica for good, and gives it no chance to release the Lease.
pub fn crash(lab: &Lab, pod: &str) -> Result<()> {
    let pid = process(lab, pod)?;
    kill(pid, Signal::SIGSTOP)?;
    lab.api().delete(Kind::POD, RELEASE_NAMESPACE, pod)?;
    Ok(kill(pid, Signal::SIGKILL)?)
}

pub fn pause(lab: &Lab, pod: &str) -> Result<Undo> {
    let pid = process(lab, pod)?;
    kill(pid, Signal::SIGSTOP)?;
    Ok(Undo::new(move || Ok(kill(pid, Signal::SIGCONT)?)))
}

/// Upgrades the release, until the result is dropped.
pub fn configure(lab: &Lab, settings: &[&str]) -> Result<Undo> {
    let restorer = lab.clone();
    let undo = Undo::new(move || restorer.install(&[]).map(drop));
    lab.install(settings)?;
    Ok(undo)
}

/// Stops both replicas, until the result is dropped.
pub fn stop(lab: &Lab) -> Result<Undo> {
    let scale = |lab: &Lab, replicas: usize| {
        lab.api().patch(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE, &json!({"spec": {"replicas": replicas}}))?;
        eventually(&format!("Postern has {replicas} replicas"), || {
            let ready = &lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?["status"]["readyReplicas"];
            ensure!(pods(lab)?.len() == replicas && ready.as_u64().unwrap_or_default() == replicas as u64);
            Ok(())
        })
    };
    let restorer = lab.clone();
    let undo = Undo::new(move || scale(&restorer, 2));
    scale(lab, 0).map(|()| undo)
}

/// The sum of a pod's samples that start with `series`.
pub fn metric(lab: &Lab, pod: &str, series: &str) -> Result<f64> {
    let text = lab.kubectl(&[
        "get",
        "--raw",
        &format!("/api/v1/namespaces/{RELEASE_NAMESPACE}/pods/{pod}:9444/proxy/metrics"),
    ])?;
    ensure!(text.contains("postern_leader"), "these are not Postern's metrics: {text}");
    Ok(text
        .lines()
        .filter(|line| line.starts_with(series))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}

pub fn log(lab: &Lab, pod: &str) -> Result<String> {
    lab.kubectl(&["logs", "--namespace", RELEASE_NAMESPACE, pod])
}

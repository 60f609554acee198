//! Faults of Postern and of the API server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use lab::{Kind, OUTSIDE_V4, eventually};
use serde_json::json;

use super::{Scene, controller};
use crate::egress::until_carried;
use crate::turn;

#[test]
fn the_standby_takes_over_from_a_killed_leader_and_writes_nothing() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("killed")?;
    let lab = &scene.lab.clone();
    scene.gateway.until("counts its pod", |object| object["status"]["selectedPods"] == 1)?;
    let leader = controller::leader(lab, "")?;
    let counts = |pod: &str| -> Result<[f64; 2]> {
        Ok([
            controller::metric(lab, pod, "postern_writes_total")?,
            controller::metric(lab, pod, "postern_reconciles_total")?,
        ])
    };
    let before: BTreeMap<_, _> =
        controller::pods(lab)?.into_iter().map(|pod| Ok((pod.clone(), counts(&pod)?))).collect::<Result<_>>()?;

    controller::crash(lab, &leader)?;
    scene.holds()?;
    let successor = controller::leader(lab, &leader)?;
    let [writes, passes] = before.get(&successor).copied().unwrap_or_default();
    eventually("the successor has reconciled", || {
        ensure!(counts(&successor)?[1] > passes);
        Ok(())
    })?;
    assert!(counts(&successor)?[0] <= writes, "a takeover wrote something");
    scene.finish()
}

#[test]
fn a_leader_that_was_paused_past_its_lease_writes_nothing_when_it_resumes() -> Result<()> {
    let _turn = turn::alone();
    let scene = Scene::new("paused")?;
    let lab = &scene.lab;
    let deposed = controller::leader(lab, "")?;
    let commits = || controller::metric(lab, &deposed, "postern_ovn_transactions_total");
    let before = commits()?;
    let paused = controller::pause(lab, &deposed)?;
    // The paused leader will wake to this change, and to rows that contradict it.
    scene.spare.label("exit", Some("gateway"))?;
    let successor = controller::leader(lab, &deposed)?;
    until_carried(&scene.spare, &scene.gateway, OUTSIDE_V4)?;
    scene.spare.label("exit", None)?;
    scene.spare.until_seen_as_node(OUTSIDE_V4)?;
    paused.now()?;

    scene.is_reconciled()?;
    assert_eq!(controller::leader(lab, "")?, successor);
    assert!(controller::metric(lab, &deposed, "postern_leader")? < 1.0);
    assert!(commits()? <= before, "the deposed leader committed");
    scene.finish()
}

#[test]
fn the_api_server_restarts() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("restart")?;
    let outage = scene.lab.outage("apiserver")?;
    scene.holds()?;
    outage.now()?;
    scene.finish()
}

#[test]
fn a_watch_that_must_relist_finds_what_changed_and_what_vanished() -> Result<()> {
    let _turn = turn::alone();
    let scene = Scene::new("relist")?;
    let (lab, doomed) = (&scene.lab, scene.doomed("doomed")?);
    let pods = controller::pods(lab)?;
    let expiries = || -> Result<usize> {
        pods.iter().map(|pod| Ok(controller::log(lab, pod)?.matches("too old resource version").count())).sum()
    };
    let before = expiries()?;
    let paused: Vec<_> = pods.iter().map(|pod| controller::pause(lab, pod)).collect::<Result<_>>()?;
    // The first restart cuts the watches, and the second forgets the events that they would resume from.
    lab.restart("apiserver")?;
    lab.api().delete(Kind::GATEWAY, &doomed.namespace, &doomed.name)?;
    lab.api().patch(Kind::GATEWAY, &doomed.namespace, &doomed.name, &json!({"metadata": {"finalizers": null}}))?;
    scene.spare.label("exit", Some("gateway"))?;
    lab.restart("apiserver")?;
    drop(paused);

    until_carried(&scene.spare, &scene.gateway, OUTSIDE_V4)?;
    assert!(expiries()? > before, "no watch had to relist");
    scene.finish()
}

#[test]
fn gateways_deleted_while_postern_is_down_are_cleaned_up_when_it_returns() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("down")?;
    let (held, forced) = (scene.doomed("held")?, scene.doomed("forced")?);
    let down = controller::configure(&scene.lab, &["replicas=0"])?;
    let api = scene.lab.api();
    for gateway in [&held, &forced] {
        api.delete(Kind::GATEWAY, &gateway.namespace, &gateway.name)?;
    }
    api.patch(Kind::GATEWAY, &forced.namespace, &forced.name, &json!({"metadata": {"finalizers": null}}))?;
    assert!(held.get()?["metadata"]["deletionTimestamp"].is_string());
    assert!(!forced.rows("Logical_Router_Policy")?.is_empty());
    scene.holds()?;
    down.now()?;
    held.delete()?;
    scene.finish()
}

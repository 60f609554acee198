//! From a pod's label change to its port being in OVN.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, StreamExt};
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use lab::Json;
use serde_json::{Value, json};

use crate::{
    figures::{Figures, median},
    northbound::{GROUP, Link, transaction},
    objects,
    stage::{GROUPS_OF_A_POD, Stage},
};

pub const KEYS: &[&str] = &["pod_routed_ratio", "pod_routed_growth"];
const SAMPLES: usize = 100;
/// Lets the status that follows one sample be written before the next begins.
const REST: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub struct Medians {
    postern: Duration,
    floor: Duration,
}

pub fn measure(figures: &mut Figures, stage: &mut Stage, small: Option<Medians>) -> Result<()> {
    let large = sample(stage)?;
    figures.ratio("pod_routed", large.postern, large.floor);
    if let Some(small) = small {
        figures.milliseconds("pod_routed_small_ms", small.postern);
        figures.decimal("pod_routed_growth", large.postern.div_duration_f64(small.postern));
    }
    Ok(())
}

/// Postern and the floor take turns. Each sample has a pod and a gateway of its own.
pub fn sample(stage: &mut Stage) -> Result<Medians> {
    let (count, gateways) = (SAMPLES.min(stage.gateways), stage.gateways);
    (0..count).try_for_each(|pod| stage.label(pod, "app", "none"))?;
    let ports = stage.ports.clone();
    stage.monitor.until("the pods have left", |monitor| ports[..count].iter().all(|it| monitor.groups_of(it) == 0))?;
    // Longer than the least time between two statuses of a gateway.
    thread::sleep(Duration::from_secs(2));

    let group = json!({"op": "insert", "table": GROUP, "row": {"name": "floor"}});
    let group = json!([["_uuid", "==", stage.link.call(&transaction([group]))?[0]["uuid"]]]);
    let join = |port: &String| {
        let mutations = json!([["ports", "insert", ["uuid", port]]]);
        transaction([json!({"op": "mutate", "table": GROUP, "where": group, "mutations": mutations})])
    };
    let mark = format!("floor-of-{}", ports.len());
    let floor = follow(stage, mark.clone(), ports[gateways..][..count].iter().map(join).collect())?;

    let (mut posterns, mut floors) = (Vec::new(), Vec::new());
    for pod in 0..count {
        let turns = [
            (&mut posterns, pod, "app", objects::app(pod), GROUPS_OF_A_POD),
            (&mut floors, gateways + pod, "floor", mark.clone(), GROUPS_OF_A_POD + 1),
        ];
        for (times, pod, key, value, groups) in turns {
            thread::sleep(REST);
            let began = Instant::now();
            stage.label(pod, key, &value)?;
            times.push(stage.monitor.until("a pod is routed", |it| it.groups_of(&ports[pod]) == groups)? - began);
        }
    }
    floor.join().unwrap()?;
    stage.link.call(&transaction([json!({"op": "delete", "table": GROUP, "where": group})]))?;
    stage.until_settled()?;
    Ok(Medians { postern: median(posterns), floor: median(floors) })
}

/// The floor: sends the next of `transactions` at each event of a pod that holds `mark`. It decodes nothing.
fn follow(stage: &Stage, mark: String, transactions: Vec<String>) -> Result<thread::JoinHandle<Result<()>>> {
    let (pods, mut link) = (Request::new("/api/v1/pods"), Link::open(stage.database.address)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let events = runtime.block_on(async {
        let client = crate::stage::connect(&stage.sandbox.server.kubeconfig("postern")).await?;
        let list: Value = client.request(pods.list(&ListParams::default().limit(1))?).await?;
        let watch = pods.watch(&WatchParams::default(), list["metadata"]["resourceVersion"].text())?;
        anyhow::Ok(Box::pin(client.request_stream(watch).await?))
    })?;
    Ok(thread::spawn(move || {
        let mut lines = events.lines();
        for transaction in transactions {
            while !runtime.block_on(lines.next()).context("the watch ended")??.contains(&mark) {}
            link.call(&transaction)?;
        }
        Ok(())
    }))
}

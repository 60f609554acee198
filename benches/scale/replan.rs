//! How long Postern takes to answer a review and a probe while it plans every gateway again.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use lab::{Json, Kind, RELEASE, RELEASE_NAMESPACE, eventually};
use serde_json::{Value, json};

use crate::{
    admission::{Client, dry_run, newcomer, request, review},
    figures::{Figures, progress},
    host::VALIDATE,
    northbound::transaction,
    objects::NODES,
    stage::Stage,
};

pub const KEYS: &[&str] = &["replan_review_ms", "replan_healthz_ms"];
const CONFIGURATION: Kind = Kind("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations");
const ACCESS_REVIEW: Kind = Kind("authorization.k8s.io/v1", "subjectaccessreviews");
const PAUSE: Duration = Duration::from_millis(5);
const STRANGER_EVERY: u32 = 20;

pub fn measure(figures: &mut Figures, stage: &mut Stage) -> Result<()> {
    progress("probing Postern while it plans everything again");
    let webhook = stage.sandbox.api.get(CONFIGURATION, "", RELEASE)?["webhooks"][0]["clientConfig"].take();
    let (port, ca) =
        (serde_json::from_value(webhook["service"]["port"].clone())?, STANDARD.decode(webhook["caBundle"].text())?);
    let mut review = review(&dry_run(stage, &newcomer(stage))?);
    let Stage { postern, sandbox, link, monitor, runtime, .. } = stage;
    let mut client = runtime.block_on(Client::connect(port, &ca, format!("{RELEASE}.{RELEASE_NAMESPACE}.svc")))?;
    let (size, api) = (monitor.size(), &sandbox.api);
    let [mut worst_remembered, mut worst_stranger, mut worst_probe, mut worst_floor] = [Duration::ZERO; 4];
    let question = json!({"spec": {"user": "stranger", "resourceAttributes": {"verb": "list", "resource": "pods"}}});
    let ask_the_api_server = || {
        let began = Instant::now();
        api.create(ACCESS_REVIEW, "", &question).map(|_| began.elapsed())
    };

    let until_quiet = |change: &str, before: u64| {
        eventually(change, || {
            let writes = postern.metric("postern_writes_total")?;
            thread::sleep(Duration::from_secs(2));
            ensure!(writes > before && writes == postern.metric("postern_writes_total")?, "Postern is still writing");
            Ok(())
        })
    };
    let replan = || -> Result<()> {
        for status in ["False", "True"] {
            let before = postern.metric("postern_writes_total")?;
            for node in (0..NODES).step_by(2) {
                let conditions = json!({"conditions": [{"type": "Ready", "status": status}]});
                api.patch_status(Kind::NODE, "", &format!("node-{node}"), &conditions)?;
            }
            until_quiet("every gateway has followed its node", before)?;
        }
        let before = postern.metric("postern_writes_total")?;
        link.call(&transaction([json!({"op": "delete", "table": "Port_Group", "where": []})]))?;
        until_quiet("every port group is back", before)
    };
    thread::scope(|scope| {
        let replanning = scope.spawn(replan);
        for round in (0_u32..).take_while(|_| !replanning.is_finished()) {
            // Postern must ask the API server for the rights of a requester whom it has not seen just before.
            let is_stranger = round.is_multiple_of(STRANGER_EVERY);
            review["request"]["userInfo"]["uid"] = if is_stranger { round.to_string() } else { "0".into() }.into();
            let floor = is_stranger.then(|| scope.spawn(ask_the_api_server));
            let (request, began) = (request(VALIDATE, &review.to_string()), Instant::now());
            let verdict: Value = serde_json::from_slice(&runtime.block_on(client.ask(&request))?)?;
            let reviewed = Instant::now();
            postern.get("/healthz")?;
            worst_probe = worst_probe.max(reviewed.elapsed());
            let worst = if is_stranger { &mut worst_stranger } else { &mut worst_remembered };
            *worst = (reviewed - began).max(*worst);
            if let Some(floor) = floor {
                worst_floor = worst_floor.max(floor.join().unwrap()?);
            }
            ensure!(verdict["response"]["allowed"] == true, "the verdict is {verdict}");
            thread::sleep(PAUSE);
        }
        replanning.join().unwrap()
    })?;
    monitor.catch_up();
    ensure!(monitor.size() == size, "the rows are not as they were");
    figures.milliseconds("replan_review_remembered_ms", worst_remembered);
    figures.milliseconds("replan_review_ms", worst_remembered.max(worst_stranger));
    figures.milliseconds("replan_review_floor_ms", worst_floor);
    figures.milliseconds("replan_healthz_ms", worst_probe);
    stage.until_settled()
}

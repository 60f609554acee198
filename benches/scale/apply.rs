//! A dry-run creation through the API server, against the same with both webhooks at a server that allows all.

use std::time::Instant;

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use lab::{Json, Kind, RELEASE, eventually};
use serde_json::{Value, json};

use crate::{
    admission::{dry_run, newcomer},
    figures::{Figures, median},
    host::{ALLOW, Host},
    stage::Stage,
};

const SAMPLES: usize = 500;
const CONFIGURATIONS: [Kind; 2] = [
    Kind("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations"),
    Kind("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations"),
];

/// A label on the gateway picks the webhooks, so that the two can take turns request by request.
pub fn measure(figures: &mut Figures, stage: &Stage, host: &Host) -> Result<()> {
    let api = &stage.sandbox.api;
    let elsewhere = json!({"url": format!("https://127.0.0.1:{}{ALLOW}", host.port), "caBundle": STANDARD.encode(&host.certificate)});
    for kind in CONFIGURATIONS {
        let chart = api.get(kind, "", RELEASE)?;
        let webhooks = |operator: &str, client: Option<&Value>| -> Vec<Value> {
            let mut webhooks = chart["webhooks"].items().to_vec();
            for webhook in &mut webhooks {
                let requirement = json!({"key": "webhooks", "operator": operator, "values": ["floor"]});
                webhook["objectSelector"] = json!({"matchExpressions": [requirement]});
                if let Some(client) = client {
                    webhook["clientConfig"] = client.clone();
                }
            }
            webhooks
        };
        api.create(kind, "", &json!({"metadata": {"name": "floor"}, "webhooks": webhooks("In", Some(&elsewhere))}))?;
        api.patch(kind, "", RELEASE, &json!({"webhooks": webhooks("NotIn", None)}))?;
    }
    let gateways = ["chart", "floor"].map(|label| {
        let mut gateway = newcomer(stage);
        gateway["metadata"]["labels"] = json!({"webhooks": label});
        gateway
    });
    // Postern refuses an address that is taken, and the floor does not.
    let mut clashing = gateways[1].clone();
    clashing["spec"]["external"] = crate::objects::gateway(0, "")["spec"]["external"].take();
    eventually("the API server uses the new webhooks", || dry_run(stage, &clashing))?;

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        for ((times, gateway), defaulted) in times.iter_mut().zip(&gateways).zip([true, false]) {
            let began = Instant::now();
            let created = dry_run(stage, gateway)?;
            times.push(began.elapsed());
            ensure!(created["spec"]["vpc"].is_string() == defaulted, "the wrong webhook answered: {created}");
        }
    }
    for kind in CONFIGURATIONS {
        api.delete(kind, "", "floor")?;
    }
    let [postern, floor] = times.map(median);
    figures.ratio("apply", postern, floor);
    Ok(())
}

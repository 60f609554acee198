//! A dry-run creation through the API server, against the same with webhooks that check nothing and return the same patch.

use std::time::Instant;

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use lab::{Json, Kind, RELEASE, eventually};
use serde_json::{Value, json};

use crate::{
    admission::{dry_run, newcomer},
    figures::{Figures, median},
    host::{ALLOW, Host, PATCH},
    stage::Stage,
};

const SAMPLES: usize = 500;
const CONFIGURATIONS: [Kind; 2] = [
    Kind("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations"),
    Kind("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations"),
];
/// Copies of the chart's webhooks, and their path in each configuration. `bare` shows what the API server spends on
/// applying Postern's defaults.
const COPIES: [(&str, [&str; 2]); 2] = [("bare", [ALLOW, ALLOW]), ("floor", [PATCH, ALLOW])];

/// A label on the gateway picks the webhooks, so that they can take turns request by request.
pub fn measure(figures: &mut Figures, stage: &Stage, host: &Host) -> Result<()> {
    let (api, names) = (&stage.sandbox.api, COPIES.map(|(name, _)| name));
    for (place, kind) in CONFIGURATIONS.into_iter().enumerate() {
        let chart = api.get(kind, "", RELEASE)?;
        let webhooks = |operator: &str, labels: &[&str], path: Option<&str>| -> Vec<Value> {
            let mut webhooks = chart["webhooks"].items().to_vec();
            for webhook in &mut webhooks {
                let requirement = json!({"key": "webhooks", "operator": operator, "values": labels});
                webhook["objectSelector"] = json!({"matchExpressions": [requirement]});
                if let Some(path) = path {
                    let url = format!("https://127.0.0.1:{}{path}", host.port);
                    webhook["clientConfig"] = json!({"url": url, "caBundle": STANDARD.encode(&host.certificate)});
                }
            }
            webhooks
        };
        for (name, paths) in COPIES {
            let webhooks = webhooks("In", &[name], Some(paths[place]));
            api.create(kind, "", &json!({"metadata": {"name": name}, "webhooks": webhooks}))?;
        }
        api.patch(kind, "", RELEASE, &json!({"webhooks": webhooks("NotIn", &names, None)}))?;
    }
    let gateways = ["chart", names[0], names[1]].map(|label| {
        let mut gateway = newcomer(stage);
        gateway["metadata"]["labels"] = json!({"webhooks": label});
        gateway
    });
    // Postern refuses an address that is taken, and the copies do not.
    let mut clashing = gateways[1].clone();
    clashing["spec"]["external"] = crate::objects::gateway(0, "")["spec"]["external"].take();
    eventually("the API server uses the new webhooks", || {
        dry_run(stage, &clashing)?;
        let [ours, patched] = [&gateways[0], &gateways[2]].map(|gateway| dry_run(stage, gateway));
        let content = |it: Value| json!([it["spec"], it["metadata"]["annotations"]]);
        ensure!(content(ours?) == content(patched?), "the prepared patch is not Postern's");
        Ok(())
    })?;

    let mut times = [const { Vec::new() }; 3];
    for _ in 0..SAMPLES {
        for ((times, gateway), defaulted) in times.iter_mut().zip(&gateways).zip([true, false, true]) {
            let began = Instant::now();
            let created = dry_run(stage, gateway)?;
            times.push(began.elapsed());
            ensure!(created["spec"]["vpc"].is_string() == defaulted, "the wrong webhook answered: {created}");
        }
    }
    let [postern, bare, floor] = times.map(median);
    figures.ratio("apply", postern, floor);
    figures.milliseconds("apply_unpatched_ms", bare);
    for kind in CONFIGURATIONS {
        names.iter().try_for_each(|name| api.delete(kind, "", name))?;
    }
    Ok(())
}

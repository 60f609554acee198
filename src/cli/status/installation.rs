//! Whether the controller, its certificates and its webhooks work.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{Client, api::PostParams};
use serde_json::{Value, json};
use x509_parser::pem::Pem;

use super::StatusReport;
use crate::{
    api::{Kind, View, gateway::v2::Gateway, views::MutatingWebhooks},
    cli::{
        kube_ovn,
        live::{self, Listed},
        settings::Controller,
    },
    egress, runtime,
};

const VALIDATING: Kind = Kind {
    name: "ValidatingWebhookConfiguration",
    plural: "validatingwebhookconfigurations",
    ..MutatingWebhooks::KIND
};
const CRD: Kind = Kind {
    group: "apiextensions.k8s.io",
    version: "v1",
    name: "CustomResourceDefinition",
    plural: "customresourcedefinitions",
};
const REINSTALL: &str = "install or upgrade the chart with Helm";

pub struct Installation<'a> {
    pub client: &'a Client,
    pub controller: &'a Controller,
}

impl Installation<'_> {
    pub fn logs(&self) -> String {
        let key = &self.controller.key;
        format!("see `kubectl -n {} logs deployment/{}`", key.namespace, key.name)
    }

    pub fn replicas(&self, report: &mut StatusReport) {
        let Controller { deployment, key, .. } = self.controller;
        let count = |value: &Value| value.as_u64().unwrap_or_default();
        let (ready, wanted) = (count(&deployment["status"]["readyReplicas"]), count(&deployment["spec"]["replicas"]));
        report.fact("controller", format!("{key}, {ready} of {wanted} replicas ready"));
        if wanted == 0 {
            let fix = format!("kubectl -n {} scale deployment/{} --replicas=2", key.namespace, key.name);
            report.problem("the controller is scaled to zero", fix);
        } else if ready < wanted {
            report.problem(format!("only {ready} of the controller's {wanted} replicas are ready"), self.logs());
        }
    }

    /// Every place that must trust the webhook server holds a CA that is valid now.
    pub async fn certificates(&self, report: &mut StatusReport) -> Listed<()> {
        let mut bundles = Vec::new();
        if let Some(crd) = live::named(self.client, CRD, &Gateway::KIND.resource()).await? {
            bundles.push((CRD.name, crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"].clone()));
        }
        let name = &self.controller.key.name;
        let holding = self.controller.settings::<egress::Config>("egress").and_then(|config| config.hold_webhooks);
        let holding = holding.iter().map(|name| (MutatingWebhooks::KIND, name, "no pod is held"));
        let checking = [VALIDATING, MutatingWebhooks::KIND].map(|kind| (kind, name, "nothing is checked"));
        for (kind, name, effect) in checking.into_iter().chain(holding) {
            let Some(configuration) = live::named(self.client, kind, name).await? else {
                if self.controller.mode("egress").is_some() {
                    report.problem(format!("the {} {name} is missing, so {effect}", kind.name), REINSTALL);
                }
                continue;
            };
            let hooks = configuration["webhooks"].as_array().into_iter().flatten();
            bundles.extend(hooks.map(|hook| (kind.name, hook["clientConfig"]["caBundle"].clone())));
        }
        bundles.dedup();
        let days: Vec<_> = bundles.iter().map(|(kind, bundle)| (kind, days_left(bundle))).collect();
        for (kind, _) in days.iter().filter(|(_, days)| days.is_none()) {
            let fix = format!("{}, or cert-manager's if it injects the bundle", self.logs());
            report.problem(format!("Postern's {kind} has no valid CA in its caBundle"), fix);
        }
        if let Some(Some(days)) = days.iter().map(|(_, days)| *days).min() {
            report.fact("certificates", format!("the CA is valid for {days} more days"));
        }
        Ok(())
    }

    /// A dry run stores nothing, and shows whether the API server reaches and trusts the webhook server.
    pub async fn webhook(&self, report: &mut StatusReport) -> anyhow::Result<()> {
        let metadata = json!({"generateName": "status-"});
        let probe =
            json!({"apiVersion": Gateway::KIND.api_version(), "kind": Gateway::KIND.name, "metadata": metadata});
        let api = runtime::api(self.client, Gateway::KIND, Some(&self.controller.key.namespace));
        let params = PostParams { dry_run: true, ..PostParams::default() };
        match live::with_timeout(api.create(&params, &serde_json::from_value(probe)?)).await? {
            // A webhook that answers refuses the empty gateway. One that cannot be called is an error of the server's.
            Err(kube::Error::Api(status)) if status.code == 500 => {
                let port = self.controller.published.as_ref().map_or(0, |published| published.webhook_port);
                let fix = if self.controller.has_ready_replica() {
                    format!("let the API server reach port {port} of the controller's pods, and {}", self.logs())
                } else {
                    "bring back a replica of the controller".into()
                };
                report.problem(format!("no gateway can be changed: {}", status.message), fix);
            }
            Err(kube::Error::Api(status)) if status.code == 403 && status.details.is_some() => {
                report.notes.push("you may not try the webhooks".into());
            }
            _ => {}
        }
        Ok(())
    }
}

/// How long the longest-lived CA of a bundle stays valid, if any is valid now.
fn days_left(bundle: &Value) -> Option<i64> {
    let pem = STANDARD.decode(bundle.as_str()?).ok()?;
    let left = |pem: Pem| Some(pem.parse_x509().ok()?.validity().time_to_expiration()?.whole_days());
    Pem::iter_from_buffer(&pem).map_while(Result::ok).filter_map(left).max()
}

pub async fn kube_ovn(client: &Client, namespace: &str, report: &mut StatusReport) -> anyhow::Result<()> {
    report.problems.extend(kube_ovn::missing_kinds(client).await?);
    match report.allowed(kube_ovn::find(client, Some(namespace)).await)?.map(|mut all| all.pop()) {
        Some(Some(found)) => {
            report.fact("kube-ovn", kube_ovn::describe(&found));
            report.problems.extend(kube_ovn::too_old(&found));
        }
        Some(None) => report.notes.push("there is no Deployment kube-ovn-controller to tell kube-ovn's version".into()),
        None => {}
    }
    Ok(())
}

//! Connects the step to OVN, and asks the API server what no watch tells.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};

use crate::{
    api::{
        Filter, Key, KindLoader, View,
        views::{MutatingWebhooks, Pod},
    },
    egress::{
        reconcile::{EgressReconciler, EgressReply, EgressRequest},
        render::hold_webhooks::{PROBE, PROBE_LABEL},
        resolve::{ADMISSION_INPUTS, Config, PLANNING_INPUTS},
    },
    ovn::Northbound,
    runtime::{
        self, Backend, OvnBackend, describe_error, published,
        step::{Mode, OvnSeen},
    },
};

const TIMEOUT: Duration = Duration::from_secs(15);
/// The API server takes a moment to load a changed list of webhooks.
const PROBES: usize = 40;
const PROBE_INTERVAL: Duration = Duration::from_millis(25);

pub struct EgressBackend {
    pub ovn: OvnBackend<Northbound>,
    pub config: Config,
    /// The release's namespace and name.
    pub release: Key,
    /// Those of the Secret with the key and, if holding is on, of the configuration which holds pods.
    pub named_inputs: Vec<KindLoader>,
    pub stalled: Gauge,
    pub held: Gauge,
}

impl EgressBackend {
    async fn warnings(&self, pods: Vec<String>) -> kube::Result<BTreeMap<String, String>> {
        let api = Api::<Event>::namespaced(self.ovn.runtime.client.clone(), &self.release.namespace);
        let mut warnings = BTreeMap::new();
        for uid in pods {
            let params = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
            let latest = api.list(&params).await?.into_iter().max_by_key(|event| event.last_timestamp.clone());
            warnings.extend(latest.and_then(|event| event.message).map(|message| (uid, message.trim().to_owned())));
        }
        Ok(warnings)
    }

    /// A failure to call the webhook proves its use too, and then no selected pod is created at all.
    async fn probe_webhooks(&self, revision: &str) -> Result<(), String> {
        let api = Api::<ConfigMap>::namespaced(self.ovn.runtime.client.clone(), &self.release.namespace);
        let patch = Patch::Merge(json!({"metadata": {"labels": {PROBE_LABEL: revision}}}));
        for _ in 0..PROBES {
            match api.patch(&published::name(&self.release.name), &PatchParams::default().dry_run(), &patch).await {
                Ok(answer) if answer.annotations().contains_key(PROBE_LABEL) => return Ok(()),
                Ok(_) => tokio::time::sleep(PROBE_INTERVAL).await,
                Err(kube::Error::Api(status)) if status.message.contains(PROBE) => return Ok(()),
                Err(error) => return Err(describe_error(error)),
            }
        }
        Err("see that its admission plugin MutatingAdmissionWebhook is on".into())
    }

    async fn try_pod(&self, pod: Value) -> Result<(), String> {
        let api = runtime::api(&self.ovn.runtime.client, Pod::KIND, Some(&self.release.namespace));
        let pod = serde_json::from_value(pod).map_err(|error| error.to_string())?;
        match api.create(&PostParams { dry_run: true, ..PostParams::default() }, &pod).await {
            // A rollout frees a pod's share of the quota before it creates the next.
            Err(kube::Error::Api(status)) if status.message.contains("exceeded quota") => Ok(()),
            result => result.map(drop).map_err(describe_error),
        }
    }
}

/// The watch is limited to the one object, as the module's rights are. Its name lives as long as the process.
pub fn hold_input(name: String) -> KindLoader {
    KindLoader::of::<MutatingWebhooks>().only(Filter::Named(("", name.leak())))
}

async fn in_time(call: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    tokio::time::timeout(TIMEOUT, call).await.unwrap_or_else(|_| Err("the API server did not answer".into()))
}

impl Backend for EgressBackend {
    const MODULE: &'static str = "egress";
    type Reconciler = EgressReconciler;

    fn inputs(&self) -> Vec<KindLoader> {
        [ADMISSION_INPUTS, PLANNING_INPUTS, &self.named_inputs].concat()
    }

    fn reconciler(&self, mode: Mode, seed: u64) -> EgressReconciler {
        EgressReconciler::new(self.config.clone(), mode, seed)
    }

    fn view<T>(&self, read: impl FnOnce(OvnSeen<Northbound>) -> T) -> T {
        self.ovn.view(read)
    }

    async fn changed(&self) {
        self.ovn.ovn.changed().await;
    }

    async fn send(&self, request: EgressRequest) -> EgressReply {
        match request {
            EgressRequest::Ovn(request) => EgressReply::Ovn(self.ovn.send(request).await),
            EgressRequest::ProbeWebhooks(revision) => {
                EgressReply::WebhooksProbed(in_time(self.probe_webhooks(&revision)).await)
            }
            EgressRequest::TryPod(gateway, pod) => {
                let result = in_time(self.try_pod(pod)).await;
                EgressReply::PodTried(gateway, result)
            }
            EgressRequest::AwaitReport(pod, known) => {
                let read = super::agent_log::next_report(&self.ovn.runtime.client, &pod, known.as_ref()).await;
                EgressReply::Reported(pod, read)
            }
            EgressRequest::ListWarnings(gateway, pods) => {
                let warnings = tokio::time::timeout(TIMEOUT, self.warnings(pods)).await;
                EgressReply::Warnings(gateway, warnings.ok().and_then(Result::ok))
            }
        }
    }

    fn set_gauges(&self, reconciler: Option<&EgressReconciler>) {
        self.stalled.set(reconciler.is_some_and(EgressReconciler::is_ovn_stalled).into());
        self.held.set(reconciler.map_or(0, EgressReconciler::held_pods).try_into().unwrap_or(i64::MAX));
    }
}

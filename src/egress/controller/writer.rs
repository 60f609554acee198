//! Carries out one gateway's chores against the API server.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::core::v1::Event, jiff::Timestamp};
use kube::{
    Api,
    api::{DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    api::{
        Key, Kind, View,
        gateway::{FINALIZER, SETTINGS, v2::Gateway},
        views::{Pod, SERVING},
    },
    egress::plan::{Chore, Problem, Reason},
    runtime::{self, Failure, MANAGER, Runtime, events::Notice},
};

/// Any change to a pod makes kube-ovn look at it again. Nothing reads this one.
const RETRIED: &str = "postern.dev/address-requested";
const REQUEST: Duration = Duration::from_secs(30);

pub struct Job {
    pub runtime: Runtime,
    pub key: Key,
    pub uid: String,
    /// The version of the gateway that the chores were derived from. Writes to it fail if it has changed.
    pub resource_version: Option<String>,
}

#[derive(Default)]
pub struct Outcome {
    /// How the finalizer and the workload fared, if they were tried.
    pub built: Option<Result<(), Problem>>,
    pub warnings: Option<BTreeMap<String, String>>,
    /// Some chore is still to do.
    pub incomplete: bool,
    /// And not only because the cache was behind.
    pub failed: bool,
}

impl Job {
    /// One chore's failure does not stop the rest. `inspect` names pods, by UID, whose events are wanted.
    pub async fn run(mut self, chores: Vec<Chore>, inspect: Vec<String>) -> Outcome {
        let mut outcome = Outcome::default();
        for chore in chores {
            let what = chore.to_string();
            let reason = match &chore {
                Chore::Finalizers(all) if all.iter().any(|f| f == FINALIZER) => Some(Reason::AddFinalizerFailed),
                Chore::Apply { .. } => Some(Reason::ReconcileWorkloadFailed),
                _ => None,
            };
            let result = tokio::time::timeout(REQUEST, self.perform(chore)).await;
            match result.unwrap_or_else(|_| Err(Failure::Failed("the API server did not answer".into()))) {
                Ok(()) => {
                    tracing::debug!(gateway = %self.key, "did {what}");
                    outcome.built = outcome.built.or(reason.map(|_| Ok(())));
                }
                Err(Failure::Outdated) => outcome.incomplete = true,
                Err(Failure::Failed(cause)) => {
                    tracing::warn!(gateway = %self.key, cause, "cannot {what}");
                    (outcome.incomplete, outcome.failed) = (true, true);
                    if let Some(reason) = reason.filter(|_| !matches!(outcome.built, Some(Err(_)))) {
                        outcome.built = Some(Err(reason.because(format!("cannot {what}: {cause}"))));
                    }
                }
            }
        }
        if !inspect.is_empty() {
            outcome.warnings = tokio::time::timeout(REQUEST, self.warnings(inspect)).await.ok().and_then(Result::ok);
        }
        outcome
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        runtime::api(&self.runtime.client, kind, Some(&self.key.namespace))
    }

    async fn perform(&mut self, chore: Chore) -> Result<(), Failure> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let metrics = &self.runtime.metrics;
        match chore {
            Chore::Finalizers(finalizers) => {
                metrics.wrote("finalizer");
                let patch = json!({"metadata": {"resourceVersion": self.resource_version, "finalizers": finalizers}});
                let patched = self.api(Gateway::KIND).patch(&self.key.name, &params, &Patch::Merge(patch)).await?;
                self.resource_version = patched.metadata.resource_version;
                if !finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
                    let message = "the gateway's rows have left OVN".into();
                    self.tell(Notice { warning: false, reason: "DeleteSuccess".into(), message }).await;
                }
            }
            Chore::Apply { kind, object, known } => self.apply(kind, &object, known).await?,
            Chore::Settings { pod, uid, settings } => {
                metrics.wrote("pod");
                let patch = json!({"metadata": {"uid": uid, "annotations": {SETTINGS: settings}}});
                self.api(Pod::KIND).patch(&pod, &params, &Patch::Merge(patch)).await?;
            }
            Chore::Retry { pod, uid } => {
                metrics.wrote("pod");
                let patch = json!({"metadata": {"uid": uid, "annotations": {RETRIED: Timestamp::now().to_string()}}});
                self.api(Pod::KIND).patch(&pod, &params, &Patch::Merge(patch)).await?;
            }
            Chore::Gate { pod, uid, serving } => {
                metrics.wrote("pod");
                let condition = json!({
                    "type": SERVING,
                    "status": if serving { "True" } else { "False" },
                    "lastTransitionTime": Timestamp::now().strftime("%FT%TZ").to_string(),
                });
                let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
                self.api(Pod::KIND).patch_status(&pod, &params, &Patch::Strategic(patch)).await?;
            }
            Chore::Status { status, notices, .. } => {
                metrics.wrote("status");
                let patch = json!({"metadata": {"resourceVersion": self.resource_version}, "status": status});
                self.api(Gateway::KIND).patch_status(&self.key.name, &params, &Patch::Merge(patch)).await?;
                for notice in notices {
                    tracing::info!(gateway = %self.key, reason = notice.reason, "{}", notice.message);
                    self.tell(notice).await;
                }
            }
        }
        Ok(())
    }

    async fn tell(&self, notice: Notice) {
        self.runtime.events.publish(Gateway::KIND, &self.key, &self.uid, notice).await;
    }

    async fn apply(&self, kind: Kind, object: &Value, known: bool) -> Result<(), Failure> {
        let failed = |error| Failure::Failed(runtime::explain(error));
        let (api, name) = (self.api(kind), object["metadata"]["name"].as_str().unwrap_or_default());
        if !known && let Some(present) = api.get_opt(name).await.map_err(failed)? {
            let mut owners = present.metadata.owner_references.iter().flatten();
            if !owners.any(|owner| owner.uid == self.uid && owner.controller == Some(true)) {
                return Err(Failure::Failed(format!(
                    "a {} of that name exists and does not belong to this gateway; delete it, or make the gateway \
                     with another name or prefix",
                    kind.name
                )));
            }
        }
        self.runtime.metrics.wrote(kind.plural);
        api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await.map_err(failed)?;
        Ok(())
    }

    async fn warnings(&self, pods: Vec<String>) -> kube::Result<BTreeMap<String, String>> {
        let api = Api::<Event>::namespaced(self.runtime.client.clone(), &self.key.namespace);
        let mut warnings = BTreeMap::new();
        for uid in pods {
            let params = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
            let latest = api.list(&params).await?.into_iter().max_by_key(|event| event.last_timestamp.clone());
            warnings.extend(latest.and_then(|event| event.message).map(|message| (uid, message.trim().to_owned())));
        }
        Ok(warnings)
    }
}

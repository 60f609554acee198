//! Connects the step to OVN, and to the events of gateway pods.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};
use prometheus_client::metrics::gauge::Gauge;

use crate::{
    api::KindLoader,
    egress::{
        reconcile::{EgressReconciler, EgressReply, EgressRequest},
        resolve::{ADMISSION_INPUTS, Config, PLANNING_INPUTS},
    },
    ovn::Northbound,
    runtime::{
        Backend, OvnBackend,
        step::{Mode, OvnSeen},
    },
};

const LIST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct EgressBackend {
    pub ovn: OvnBackend<Northbound>,
    pub config: Config,
    pub stalled: Gauge,
}

impl EgressBackend {
    async fn warnings(&self, namespace: &str, pods: Vec<String>) -> kube::Result<BTreeMap<String, String>> {
        let api = Api::<Event>::namespaced(self.ovn.runtime.client.clone(), namespace);
        let mut warnings = BTreeMap::new();
        for uid in pods {
            let params = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
            let latest = api.list(&params).await?.into_iter().max_by_key(|event| event.last_timestamp.clone());
            warnings.extend(latest.and_then(|event| event.message).map(|message| (uid, message.trim().to_owned())));
        }
        Ok(warnings)
    }
}

impl Backend for EgressBackend {
    const MODULE: &'static str = "egress";
    type Reconciler = EgressReconciler;

    fn inputs(&self) -> Vec<KindLoader> {
        [ADMISSION_INPUTS, PLANNING_INPUTS].concat()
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
            EgressRequest::ListWarnings(gateway, pods) => {
                let warnings = tokio::time::timeout(LIST_TIMEOUT, self.warnings(&gateway.namespace, pods)).await;
                EgressReply::Warnings(gateway, warnings.ok().and_then(Result::ok))
            }
        }
    }

    fn set_gauges(&self, reconciler: Option<&EgressReconciler>) {
        self.stalled.set(reconciler.is_some_and(EgressReconciler::is_ovn_stalled).into());
    }
}

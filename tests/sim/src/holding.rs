//! The API server's side of holding pods, and what must be true when one is created and when one is let go.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::serde::Deserialize;
use postern::{
    api::{
        Cluster, Labels, Selector,
        gateway::v2::{Gateway, WhenUnavailable},
        views::{MutatingWebhooks, Pod},
    },
    egress::{admit::pods::hold::hold, hold_webhooks},
};
use serde_json::{Value, json};

use crate::{
    api_server::{ApiServer, key},
    invariants::Snapshot,
    oracle::{Client, flows, is_paused, selects_one_by_one},
};

pub const WEBHOOKS: &str = "postern-pods";

impl ApiServer {
    /// What the chart makes.
    pub fn install_webhooks(&mut self) {
        let template = json!({
            "name": hold_webhooks::TEMPLATE,
            "rules": [{"resources": ["pods"]}],
            "objectSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}, {"key": "a", "operator": "DoesNotExist"}]},
            "matchConditions": [],
        });
        self.patch::<MutatingWebhooks>(WEBHOOKS, &json!({"webhooks": [template]}));
    }

    pub(crate) fn probe_webhooks(&mut self, revision: &str) -> Result<(), String> {
        self.webhooks_in_use =
            self.cluster.mutating_webhooks.named(WEBHOOKS).map(|it| it.webhooks.clone()).unwrap_or_default();
        let is_it = |webhook: &Value| webhook["objectSelector"]["matchLabels"][hold_webhooks::PROBE_LABEL] == revision;
        self.webhooks_in_use.iter().any(is_it).then_some(()).ok_or("another list is in use".into())
    }

    /// Creates a pod through admission. Returns whether it is held.
    pub fn create_pod(&mut self, name: &str, labels: &Value) -> bool {
        let (namespace, own) =
            (self.cluster.namespace_labels(&key(name).namespace), Labels::deserialize(labels).unwrap());
        let matches = |selector: &Value, labels: &Labels| {
            Selector::from(&LabelSelector::deserialize(selector).unwrap_or_default()).matches(labels)
        };
        let is_held = self.webhooks_in_use.iter().any(|it| {
            // The only condition is for pods that choose a subnet, and none of these does.
            (&it["rules"][0]["resources"][0], &it["matchConditions"]) == (&json!("pods"), &json!([]))
                && matches(&it["namespaceSelector"], &namespace)
                && matches(&it["objectSelector"], &own)
        });
        let mut pod = json!({"metadata": {"labels": labels}, "spec": {}});
        if is_held {
            hold(&mut pod);
        }
        self.patch::<Pod>(name, &pod);
        is_held
    }
}

/// The gateways that say that they are Ready, or did until they were paused, and so promise that no new pod of theirs leaks.
fn promising(cluster: &Cluster) -> impl Iterator<Item = &Gateway> {
    cluster.gateways.iter().map(|(_, gateway)| &**gateway).filter(|gateway| {
        let status = gateway.status.as_ref().filter(|it| Some(it.observed_generation) == gateway.metadata.generation);
        status.is_some_and(|status| status.ready || status.conditions.iter().any(|it| it.reason == "Paused"))
            && gateway.metadata.deletion_timestamp.is_none()
            && gateway.spec.when_unavailable != WhenUnavailable::Bypass
    })
}

pub fn assert_not_selected(client: Client, cluster: &Cluster) {
    for flow in flows().filter(|(of, _)| *of == client) {
        let is_selected = promising(cluster).any(|gateway| selects_one_by_one(&gateway.spec, flow, cluster));
        assert!(!is_selected, "{client:?} is not held, though a gateway that is Ready selects it");
    }
}

/// `cluster` is what the controller sees, and `southbound` what ovn-northd has passed on.
pub fn assert_routed(client: Client, cluster: &Cluster, southbound: &Snapshot) {
    for flow in flows().filter(|(of, _)| *of == client) {
        for gateway in promising(cluster).filter(|gateway| selects_one_by_one(&gateway.spec, flow, cluster)) {
            assert!(!is_paused(gateway), "{client:?} is let go while its gateway is paused");
            assert!(southbound.has_drop(flow), "{client:?} is let go, and {flow:?} can leave by its node");
        }
    }
}

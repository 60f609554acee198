//! Rules, by the kind of role that holds them.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Serialize;

use crate::api::View;

pub(super) const WATCH: &[&str] = &["list", "watch"];

#[derive(Clone, Default, Serialize)]
pub struct Grant {
    #[serde(rename = "ClusterRole", skip_serializing_if = "Vec::is_empty")]
    pub everywhere: Vec<PolicyRule>,
    #[serde(rename = "Role", skip_serializing_if = "Vec::is_empty")]
    pub own_namespace: Vec<PolicyRule>,
}

pub(super) fn on<V: View>(verbs: &[&str]) -> PolicyRule {
    rule(V::KIND.group, V::KIND.plural, verbs)
}

pub(super) fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        ..PolicyRule::default()
    }
}

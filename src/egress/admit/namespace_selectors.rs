//! What a `pods` source without a `namespaceSelector` means.
//!
//! In a v2 manifest it means the gateway's own namespace, and defaulting writes that in. In a stored gateway, and in v1,
//! it means every namespace. Defaulting writes that in too, as `{}`, so that a backup restores what was running.

use serde_json::{Map, Value, json};

use super::{Subject, report::FindingsBuilder, traffic::pod_selector};
use crate::api::{
    NAMESPACE_NAME,
    gateway::{NAMESPACE_SELECTOR, pod_sources, v2},
};

fn without_selector(spec: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let sources = spec.as_object_mut().into_iter().flat_map(pod_sources);
    sources.filter(|pods| pods.get(NAMESPACE_SELECTOR).is_none_or(Value::is_null))
}

/// Gives each source of a v2 spec its selector. Returns false if one needs `namespace`, and that is empty.
pub fn fill(spec: &mut Value, stored: Option<&Value>, namespace: &str) -> bool {
    let stored = || stored.and_then(|spec| spec["sources"].as_array()).into_iter().flatten();
    for pods in without_selector(spec) {
        let selector = match namespace {
            _ if stored().any(|source| source["pods"].as_object() == Some(pods)) => json!({}),
            "" => return false,
            own => json!({"matchLabels": {NAMESPACE_NAME: own}}),
        };
        pods.insert(NAMESPACE_SELECTOR.into(), selector);
    }
    true
}

/// Whether two v2 specs differ at most in having `{}` written out.
pub(super) fn mean_the_same(a: &Value, b: &Value) -> bool {
    let written_out = |spec: &Value| {
        let mut spec = spec.clone();
        for pods in without_selector(&mut spec) {
            pods.insert(NAMESPACE_SELECTOR.into(), json!({}));
        }
        spec
    };
    a == b || written_out(a) == written_out(b)
}

/// A manifest that never had the selector narrows its gateway when it is applied again, and its author may not know.
pub(super) fn check_narrowing(new: &Subject, old: &Subject, report: &mut FindingsBuilder) {
    let everywhere = |spec: &v2::Spec| -> Vec<_> {
        let all = spec.sources.iter().flat_map(|source| &source.pods).map(pod_selector);
        all.filter(|it| it.namespaces.0.is_empty()).map(|it| it.pods).collect()
    };
    let (before, after) = (everywhere(old.spec), everywhere(new.spec));
    for (index, source) in new.spec.sources.iter().enumerate() {
        if let Some(selector) = source.pods.as_ref().map(pod_selector)
            && selector.is_confined_to(&new.key.namespace)
            && before.contains(&selector.pods)
            && !after.contains(&selector.pods)
        {
            let message = "this source selected pods of every namespace, and now only of the gateway's own, so the \
                           others leave by their nodes; write namespaceSelector: {} to keep them";
            report.warn(format_args!("spec.sources[{index}].pods.{NAMESPACE_SELECTOR}"), message);
        }
    }
}

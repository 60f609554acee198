//! The stored gateways that an upgrade changes, or that today's defaults would have made differently.

use kube::Client;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        View,
        gateway::{
            SELECTORS_MIGRATED, V1,
            v2::{Gateway, WhenUnavailable},
        },
    },
    cli::live::{self, Failure, Listed},
    input,
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub async fn notes(client: &Client) -> Listed<Vec<String>> {
    match live::list(client, Gateway::KIND, None, None).await {
        Err(Failure::Forbidden(kind)) => Ok(vec![format!("you may not list {kind}, so no stored gateway was checked")]),
        listed => Ok(listed?.iter().flat_map(about).collect()),
    }
}

fn about(object: &Value) -> Vec<String> {
    let (key, gateway) = (input::key(object), Gateway::deserialize(object).unwrap_or_default());
    let narrows = would_narrow(object, &gateway).then(|| {
        format!(
            "gateway {key} selects pods of every namespace, and applying its manifest again would narrow it to {}; \
             add namespaceSelector: {{}} to its pods sources there",
            key.namespace
        )
    });
    let leaks = (gateway.spec.when_unavailable == WhenUnavailable::Drop).then(|| {
        format!(
            "gateway {key} has whenUnavailable: Drop, so a restored copy lets its pods leave by their nodes until it \
             serves; set DropFromCreation"
        )
    });
    let (status, external) = (&object["status"], &gateway.spec.external);
    let has_yet_to_move = status["workload"]["name"].is_string() && status["workload"]["namespace"].is_null();
    let drawn =
        status["externalIPs"].as_array().filter(|all| has_yet_to_move && external.ips.is_empty() && !all.is_empty());
    let moves = drawn.map(|all| {
        format!(
            "gateway {key} lists no addresses, so its pods may get others as they move to Postern's namespace; to keep \
             them, first set external.ips to {}",
            Value::from(all.clone())
        )
    });
    [narrows, leaks, moves].into_iter().flatten().collect()
}

/// Only client-side apply keeps the manifest. Without it, the gateway shows whether it was stored without a selector.
fn would_narrow(object: &Value, gateway: &Gateway) -> bool {
    let mut pods = gateway.spec.sources.iter().flat_map(|source| &source.pods);
    if !pods.any(|pods| {
        pods.namespace_selector.as_ref().is_none_or(|it| it.match_labels.is_none() && it.match_expressions.is_none())
    }) {
        return false;
    }
    let metadata = &object["metadata"];
    if let Some(manifest) =
        metadata["annotations"][LAST_APPLIED].as_str().and_then(|it| serde_json::from_str::<Gateway>(it).ok())
    {
        return manifest.spec.lacks_namespace_selector();
    }
    let mut managers = metadata["managedFields"].as_array().into_iter().flatten();
    let is_v1 = managers.any(|it| it["apiVersion"] == V1 && it["fieldsV1"]["f:spec"]["f:selectors"].is_object());
    !is_v1 && (gateway.spec.lacks_namespace_selector() || metadata["annotations"][SELECTORS_MIGRATED].is_string())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::about;

    #[test]
    fn only_a_gateway_that_will_move_with_unlisted_addresses_is_told_to_list_them() {
        let notes = |ips: &[&str], workload: &Value| {
            let status = json!({"workload": workload, "externalIPs": ["192.0.2.5"]});
            about(&json!({"metadata": {"name": "exit"}, "spec": {"external": {"ips": ips}}, "status": status}))
        };
        let (unmoved, moved) = (json!({"name": "a"}), json!({"name": "a", "namespace": "postern-system"}));
        assert!(matches!(&notes(&[], &unmoved)[..], [note] if note.ends_with(r#"set external.ips to ["192.0.2.5"]"#)));
        assert!(notes(&["192.0.2.5"], &unmoved).is_empty() && notes(&[], &moved).is_empty());
    }
}

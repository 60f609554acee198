//! Holds a new pod with a scheduling gate, which the controller removes once the pod's traffic is routed.
//!
//! Every pod that the API server sends is held. This replica may not know the gateway yet, and the controller lets go of
//! a pod that none selects.

use serde_json::{Value, json};

use super::{
    own_route,
    selection::{Candidate, title},
};
use crate::{
    api::{
        Cluster, Findings,
        gateway::{ROUTED, v2::WhenUnavailable},
    },
    egress::admit::Config,
};

const MIRROR: &str = "kubernetes.io/config.mirror";

/// A kubelet runs such a pod from a file, whatever its copy in the API server says.
fn is_static(pod: &Value) -> bool {
    pod["metadata"]["annotations"].get(MIRROR).is_some()
}

/// The list at `path`, made if need be.
fn list_at<'a>(mut value: &'a mut Value, path: &[&str]) -> Option<&'a mut Vec<Value>> {
    for (depth, name) in path.iter().enumerate() {
        let empty = if depth + 1 == path.len() { json!([]) } else { json!({}) };
        value = value.as_object_mut()?.entry(*name).or_insert(Value::Null);
        if value.is_null() {
            *value = empty;
        }
    }
    value.as_array_mut()
}

fn add(list: Option<&mut Vec<Value>>, item: Value) {
    if let Some(list) = list.filter(|list| !list.contains(&item)) {
        list.push(item);
    }
}

/// A second call changes nothing.
pub fn hold(pod: &mut Value) {
    if is_static(pod) || pod["spec"]["hostNetwork"] == true {
        return;
    }
    let Some(spec) = pod.get_mut("spec") else { return };
    add(list_at(spec, &["schedulingGates"]), json!({"name": ROUTED}));
    // A pod with a node may have no gate, so the scheduler is told to choose that node.
    let Some(node) = spec.as_object_mut().and_then(|spec| spec.remove("nodeName")).filter(|it| *it != "") else {
        return;
    };
    let path = ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
    if let Some(terms) = list_at(spec, &path) {
        terms.extend(terms.is_empty().then(|| json!({})));
        for term in terms {
            add(list_at(term, &["matchFields"]), json!({"key": "metadata.name", "operator": "In", "values": [node]}));
        }
    }
    // Such taints, and a cordon, never kept a pod with `nodeName` off its node.
    add(list_at(spec, &["tolerations"]), json!({"operator": "Exists", "effect": "NoSchedule"}));
}

/// Refuses a selected pod that holding cannot protect.
pub fn review(namespace: &str, pod: &Value, old: Option<&Value>, cluster: &Cluster, config: &Config) -> Findings {
    let mut findings = own_route::review(namespace, pod, old, cluster, config);
    if old.is_none()
        && is_static(pod)
        && let Some(candidate) = Candidate::new(namespace, pod, cluster, config)
        && let Some(gateway) = candidate.gateway(false, |spec| spec.when_unavailable != WhenUnavailable::Bypass)
    {
        let message = format!(
            "{} selects this static pod, which cannot be held until it is routed; run it from a DaemonSet, or leave it \
             out with sources[].except",
            title(&gateway, namespace)
        );
        findings.error(format!("metadata.annotations[{MIRROR}]"), message);
    }
    findings
}

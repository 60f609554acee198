//! Defaulting.

use serde_json::{Value, json};

use super::{Config, default_subnet, namespace_selectors, shape};
use crate::api::{
    Cluster,
    gateway::{KUBE_OVN, V1, V2, schema},
};

/// Fills in what the author left out. Unknown fields stay, and a second call changes nothing.
pub fn defaults(object: &mut Value, old: Option<&Value>, cluster: &Cluster, config: &Config) {
    let [version, namespace] =
        [&object["apiVersion"], &object["metadata"]["namespace"]].map(|it| it.as_str().unwrap_or_default().to_owned());
    let Some(spec) = object.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    let stored = old.map(|old| &old["spec"]);
    if version == V2 {
        namespace_selectors::fill(spec, stored, &namespace);
    }
    // Otherwise removing a finalizer could turn into a change of what the spec means.
    if stored.is_some_and(|stored| namespace_selectors::mean_the_same(stored, spec)) {
        return;
    }
    let set = |parent: &mut Value, field: &str, value: &str| {
        if parent.is_object() && !value.is_empty() && (parent[field].is_null() || parent[field] == "") {
            parent[field] = json!(value);
        }
    };
    match version.as_str() {
        V1 => shape::fill(spec, &schema::V1_SPEC),
        V2 => shape::fill(spec, &schema::V2_SPEC),
        // kube-ovn's `vpc` can change, so a subnet written here could turn wrong, and an edit restarts its pods.
        KUBE_OVN if old.is_none() && cluster.vpcs.named(&config.cluster_router).is_some() => {
            return set(spec, "vpc", &config.cluster_router);
        }
        _ => return,
    }
    // The field cannot be changed, and the name may be a guess while kube-ovn has not made its VPC.
    if !cluster.vpcs.synced || cluster.vpcs.named(&config.cluster_router).is_some() {
        set(spec, "vpc", &config.cluster_router);
    }
    let subnet = default_subnet(spec["vpc"].as_str().unwrap_or_default(), cluster);
    if version == V1 { set(spec, "internalSubnet", subnet) } else { set(&mut spec["internal"], "subnet", subnet) }
}

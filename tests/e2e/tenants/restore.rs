//! A namespace comes back from a backup, with new UIDs, no statuses, and its pods before its gateways.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lab::{Json, Kind, OUTSIDE_V4, eventually};
use serde_json::{Value, json};

use super::Tenant;
use crate::{
    failover::traffic::Witness,
    no_leak::{is_held, until_event},
    turn,
};

/// Drops what Velero drops.
fn as_restored(mut object: Value) -> Value {
    let metadata = object["metadata"].take();
    for field in ["name", "namespace", "labels", "annotations", "finalizers"] {
        object["metadata"][field] = metadata[field].clone();
    }
    json_patch::merge(&mut object, &json!({"status": null}));
    object.get_mut("spec").and_then(Value::as_object_mut).map(|spec| spec.remove("nodeName"));
    object
}

#[test]
fn a_namespace_that_is_backed_up_deleted_and_restored_recovers_unaided_and_leaks_nothing() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let _hasty = lab.without_arp_probing()?;
    let (tenant, witness) = (Tenant::new(&lab, "restore", 80)?, Witness::start());
    let (gateway, name) = (tenant.gateway("exit", &json!({}))?, &tenant.scope.name);
    gateway.ready()?;
    // It connects as its first act, and then again and again.
    let script = format!("while :; do nc -w 1 {OUTSIDE_V4} {} </dev/null; sleep 0.1; done", witness.port);
    let mut pod = Tenant::pod_manifest("client");
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    tenant.start(&pod)?;
    let until_called = |before: usize| {
        eventually("the pod connects", || {
            ensure!(witness.calls().len() > before);
            Ok(())
        })
    };
    until_called(0)?;

    let backup = |kinds: &str| -> Result<String> {
        let mut list: Value = serde_json::from_str(&tenant.scope.kubectl(&["get", kinds, "--output=json"])?)?;
        list["items"] = list["items"].items().iter().cloned().map(as_restored).collect();
        Ok(list.to_string())
    };
    let namespace = as_restored(lab.api().get(Kind::NAMESPACE, "", name)?);
    let [others, pods, gateways] = [backup("rolebindings,quota,networkpolicies")?, backup("pods")?, backup("pveg")?];
    lab.kubectl(&["delete", "namespace", name, "--timeout=120s"])?;

    let before = witness.calls().len();
    lab.api().create(Kind::NAMESPACE, "", &namespace)?;
    lab.apply(&others)?;
    eventually("the namespace can have pods", || lab.kubectl_with(&["create", "--filename=-"], &pods))?;
    until_event(&lab, &tenant.scope, "HeldUntilRouted", "restored")?;
    assert!(is_held(&lab.api().get(Kind::POD, name, "client")?));
    lab.kubectl_with(&["create", "--filename=-"], &gateways)?;
    gateway.ready()?;
    until_called(before)?;
    assert_eq!(BTreeSet::from_iter(witness.calls()), BTreeSet::from([tenant.address]));
    Ok(())
}

//! `exports` and KubeSlice's worker operator, each with a hub of its own.

use std::{collections::BTreeMap, fs};

use anyhow::{Result, ensure};
use lab::{Json, Run};
use serde_json::{Value, json};

use super::{Original, SEEDS, define, program, until_alike, until_quiet};
use crate::{
    exports::rig::{CONFIG, ENTRY, EXPORT, ISTIO, PROJECT, ROUTE, Rig, SYSTEM, export},
    turn,
};

/// It may write only what its loop for exports does. Its other loops need a real slice, and would rewrite ours.
fn start(Rig { worker, hub, .. }: &Rig) -> Result<Original> {
    [worker, hub].into_iter().try_for_each(|sandbox| define(sandbox, "kubeslice"))?;
    let read = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    let write = |resources: &[&str]| json!([read, {"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
    let own = write(&["serviceexports", "serviceexports/status", "serviceentries", "virtualservices", "events"]);
    let (_, kubeconfig) = worker.server.account(SYSTEM, "operator", &own)?;
    let (token, _) = hub.server.account(PROJECT, "operator", &write(&["serviceexportconfigs"]))?;
    fs::write(worker.server.folder().join("hub-token"), token)?;
    let mut command = program("worker-operator", &kubeconfig)?;
    command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0"]);
    command.envs([
        ("ENABLE_WEBHOOKS", "false"),
        ("CLUSTER_NAME", "west"),
        ("HUB_PROJECT_NAMESPACE", PROJECT),
        ("HUB_TOKEN_FILE", "hub-token"),
    ]);
    command.env("HUB_HOST_ENDPOINT", hub.server.url()).env("HUB_CA_FILE", hub.server.folder().join("server.crt"));
    Original::start(&mut command, worker)
}

fn rig(ingress: bool) -> Result<Rig> {
    let rig = Rig::bookinfo()?;
    rig.worker.define(ISTIO)?;
    for other in rig.worker.api.list(EXPORT, rig.namespace, "")?.iter().filter(|it| it.name() != rig.name) {
        rig.worker.api.delete(EXPORT, rig.namespace, other.name())?;
    }
    rig.make_slice(ingress)?;
    set_addresses(&rig, &BTreeMap::new())?;
    Ok(rig)
}

/// As the operator's loop for slices does whenever a pod comes or goes.
fn set_addresses(rig: &Rig, pods: &BTreeMap<String, u8>) -> Result<()> {
    let pod =
        |(name, number)| json!({"podName": name, "podNamespace": rig.namespace, "nsmIp": format!("10.1.0.{number}")});
    let ingress = json!({"podName": "istio-ingressgateway-0", "podNamespace": SYSTEM, "nsmIp": "10.1.1.1"});
    rig.set_slice(&json!({"appPods": pods.iter().map(pod).chain([ingress]).collect::<Vec<_>>()}))
}

/// Sorts every list, and takes out empty fields and what follows from their order or from the clock.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(normalize);
            fields
                .retain(|name, field| !["lastSync", "weight"].contains(&&**name) && *field != json!({}) && field != "");
        }
        Value::Array(items) => {
            items.iter_mut().for_each(normalize);
            items.sort_by_key(Value::to_string);
        }
        _ => {}
    }
}

fn written(rig: &Rig) -> Result<Value> {
    let parts = |objects: Vec<Value>, pointers: &[&str]| -> Value {
        objects.iter().map(|it| pointers.iter().map(|at| (*at, it.pointer(at).cloned())).collect::<Value>()).collect()
    };
    let mut written = json!({
        "exports": parts(rig.worker.api.list(EXPORT, rig.namespace, "")?, &["/status", "/metadata/labels", "/metadata/finalizers"]),
        "hub": parts(rig.hub.api.list(CONFIG, PROJECT, "")?, &["/metadata/name", "/spec"]),
        "entries": parts(rig.worker.api.list(ENTRY, SYSTEM, "")?, &["/metadata/labels", "/spec"]),
        "routes": parts(rig.worker.api.list(ROUTE, SYSTEM, "")?, &["/metadata/name", "/spec"]),
    });
    normalize(&mut written);
    Ok(written)
}

#[test]
#[ignore = "needs POSTERN_ORIGINALS"]
fn the_same_history_gives_the_same_status_hub_objects_and_istio_objects() -> Result<()> {
    let _turn = turn::quiet_sandbox();
    for (seed, ingress) in SEEDS.into_iter().zip([false, true, true]) {
        let both = [rig(ingress)?, rig(ingress)?];
        let _operator = start(&both[0])?;
        let (observer, _postern) = (both[0].serve("observe")?, both[1].serve("manage")?);
        observer.until_logged("the hub answers")?;
        let (mut random, mut pods) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        for step in 0..30 {
            let (change, pod, number) = (random.u8(..6), format!("p{}", random.u8(..4)), random.u8(1..200));
            let exists = pods.contains_key(&pod);
            match change {
                0..=2 => drop(pods.insert(pod.clone(), number)),
                3 => drop(pods.remove(&pod)),
                _ => {}
            }
            for rig in &both {
                match change {
                    0..=2 if !exists => rig.start_pod(&pod)?,
                    3 if exists => drop(rig.worker.server.command("kubectl").args(["delete", "pod", &pod, "--force", "-n", rig.namespace]).run()?),
                    4 => rig.edit(&json!({"spec": {"aliases": (0..number % 3).map(|it| format!("a{it}.example")).collect::<Vec<_>>()}}))?,
                    5 => {
                        rig.worker.api.delete(EXPORT, rig.namespace, rig.name)?;
                        rig.until_gone()?;
                        let name = if number % 2 == 0 { "http" } else { "grpc" };
                        let ports = json!({"ports": [{"name": name, "containerPort": 9000 + u16::from(number), "protocol": "TCP"}]});
                        rig.worker.api.create(EXPORT, rig.namespace, &export(rig.name, rig.slice, &ports))?;
                    }
                    _ => {}
                }
                set_addresses(rig, &pods)?;
            }
            until_alike(&format!("step {step} of seed {seed}, change {change}"), &observer, || {
                let all = [written(&both[0])?, written(&both[1])?];
                let status = &all[1]["exports"][0]["/status"];
                let has = |number| status["pods"].items().iter().any(|it| it["nsmIp"] == format!("10.1.0.{number}"));
                ensure!(
                    status["exportStatus"] == "READY"
                        && status["pods"].items().len() == pods.len()
                        && pods.values().all(has),
                    "{status}"
                );
                Ok(all)
            })?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs POSTERN_ORIGINALS"]
fn manage_gives_way_where_the_operator_exports_an_unready_pod() -> Result<()> {
    let _turn = turn::quiet_sandbox();
    let rig = rig(true)?;
    ["p1", "p2"].into_iter().try_for_each(|pod| rig.start_pod(pod))?;
    set_addresses(&rig, &[("p1".into(), 1), ("p2".into(), 2)].into())?;
    let _operator = start(&rig)?;
    rig.until_status("READY", 2)?;
    let hub = rig.hub.server.kubeconfig("admin");
    let cleanup = format!("cleanup --all --module exports --cluster-name west --hub-namespace {PROJECT}");
    rig.worker.until_says(&format!("{cleanup} --hub-kubeconfig {}", hub.display()), 0, &["nothing to remove"])?;
    let postern = rig.serve("manage")?;
    assert_eq!(until_quiet(&postern)?, 0);

    rig.set_ready("p2", "False")?;
    rig.until_event("RivalWriter", "so another controller undoes that")?;
    let writes = until_quiet(&postern)?;
    assert!(writes <= 60 && postern.metric("postern_contested_objects")? == 1, "{writes} writes");
    rig.until_status("READY", 2)?;
    rig.until_istio_has(ENTRY, 2)?;

    rig.edit(&json!({"metadata": {"annotations": {"postern.dev/publish-not-ready-addresses": "true"}}}))?;
    until_quiet(&postern)?;
    assert_eq!(postern.metric("postern_contested_objects")?, 0);
    Ok(())
}

//! The `exports` module against two throwaway API servers, of which one is the hub.

pub mod rig;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, Postern, Run, eventually, throughout};
use serde_json::{Value, json};

use self::rig::{CONFIG, ENTRY, EXPORT, ISTIO, PROJECT, ROUTE, Rig, SLICE, SYSTEM, export, until_equal};
use crate::turn;

const A_WHILE: Duration = Duration::from_secs(1);
const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "roles");

/// Nothing is written, or even tried, from before `act` until a while after Postern has looked at the result.
fn writes_nothing(postern: &Postern, act: impl FnOnce() -> Result<()>) -> Result<()> {
    let counts = || anyhow::Ok((postern.metric("postern_writes_total")?, postern.metric("postern_reconciles_total")?));
    let (writes, reconciles) = eventually("Postern is idle", || {
        let before = counts()?;
        throughout(A_WHILE, "it is idle", || (counts()? == before).then_some(()).context("it is busy")).map(|()| before)
    })?;
    act()?;
    eventually("Postern has looked", || (counts()?.1 > reconciles).then_some(()).context("it has not"))?;
    throughout(A_WHILE, "nothing is written", || (counts()?.0 == writes).then_some(()).context("something was"))
}

#[test]
fn the_hub_follows_pods_aliases_and_the_slice() -> Result<()> {
    let _turn = turn::sandbox();
    let rig = Rig::iperf()?;
    let postern = rig.serve("manage")?;
    let on_hub = || rig.on_hub()?.context("the hub lacks it");
    rig.until_event("ServiceExportSliceFetchFailed", "there is no Slice iperf-slice")?;
    rig.start_pod("p1")?;
    rig.start_pod("not-in-the-slice")?;
    rig.make_slice(false)?;

    let dns = "p1.west.iperf-server.iperf.svc.slice.local";
    let mut status = rig.until_status("READY", 1)?;
    assert!(status.as_object_mut().and_then(|status| status.remove("lastSync")?.as_i64()) > Some(0));
    let wanted = json!({
        "exportStatus": "READY", "dnsName": "iperf-server.iperf.svc.slice.local", "exposedPorts": "5201/TCP",
        "availableEndpoints": 1, "pods": [{"name": "p1", "podIp": "10.16.0.9", "nsmIp": "10.1.0.1", "dnsName": dns}],
    });
    assert_eq!(status, wanted);
    assert_eq!(rig.export()?["metadata"]["labels"]["kubeslice.io/slice"], "iperf-slice");
    let spec = on_hub()?["spec"].take();
    let identity = ["serviceName", "serviceNamespace", "sliceName", "sourceCluster"].map(|field| spec[field].text());
    assert_eq!(identity, ["iperf-server", "iperf", "iperf-slice", "west"]);
    let endpoint = json!({"podName": "p1", "cluster": "west", "nsmIp": "10.1.0.1", "dnsName": dns, "port": 5201});
    assert_eq!(spec["serviceDiscoveryEndpoints"], json!([endpoint]));
    assert_eq!(spec["serviceDiscoveryPorts"][0]["port"], 5201);
    assert_eq!(postern.metric("postern_export_endpoints")?, 1);

    // The slice does not change here, and an idle Postern looks at nothing, so only the pods can prompt it.
    let marks = json!({"labels": {"worker-cluster": "west"}, "finalizers": ["controller.kubeslice.io/service-export-finalizer"]});
    writes_nothing(&postern, || {
        rig.hub.api.patch(CONFIG, PROJECT, &rig.hub_name(), &json!({"metadata": marks})).map(drop)
    })?;
    rig.start_pod("p2")?;
    rig.start_pod("p3")?;
    rig.until_hub_has(Some(&["10.1.0.1", "10.1.0.2", "10.1.0.3"]))?;
    rig.worker.api.delete(Kind::POD, "iperf", "p3")?;
    rig.set_ready("p2", "False")?;
    let metadata = rig.until_hub_has(Some(&["10.1.0.1"]))?["metadata"].take();
    assert_eq!((metadata["labels"]["worker-cluster"].text(), &metadata["finalizers"]), ("west", &marks["finalizers"]));

    for aliases in [json!(["a.example"]), json!(["a.example", "b.example"])] {
        rig.edit(&json!({"spec": {"aliases": aliases}}))?;
        until_equal("/spec/aliases", &aliases, on_hub)?;
    }
    writes_nothing(&postern, || rig.edit(&json!({"spec": {"aliases": ["b.example", "a.example"]}})))?;

    let drift = json!({"spec": {"serviceDiscoveryEndpoints": null}, "metadata": {"finalizers": null}});
    rig.hub.api.patch(CONFIG, PROJECT, &rig.hub_name(), &drift)?;
    rig.until_hub_has(Some(&["10.1.0.1"]))?;
    rig.hub.api.delete(CONFIG, PROJECT, &rig.hub_name())?;
    rig.until_hub_has(Some(&["10.1.0.1"]))?;

    rig.set_slice(&json!({"applicationNamespaces": null}))?;
    rig.until_hub_has(None)?;
    rig.until_status("PENDING", 0)?;
    rig.until_event("ServiceExportStatusPending", "the namespace iperf is not in slice iperf-slice")?;
    rig.set_slice(&json!({"applicationNamespaces": ["iperf"]}))?;
    rig.until_hub_has(Some(&["10.1.0.1"]))?;

    // The slice is deleted, and its namespace joins a new one.
    rig.worker.api.delete(SLICE, SYSTEM, rig.slice)?;
    rig.until_hub_has(None)?;
    let rig = Rig { slice: "second", ..rig };
    rig.make_slice(false)?;
    rig.edit(&json!({"spec": {"slice": "second"}}))?;
    assert_eq!(rig.until_hub_has(Some(&["10.1.0.1"]))?["spec"]["sliceName"], "second");
    rig.until_status("READY", 1)?;

    drop(postern);
    let postern = rig.serve("manage")?;
    postern.until_logged("the hub answers")?;
    writes_nothing(&postern, || rig.set_slice(&json!({"applicationNamespaces": ["iperf", "bookinfo"]})))?;
    assert_eq!(postern.metric("postern_writes_total")?, 0);

    rig.worker.api.delete(EXPORT, rig.namespace, rig.name)?;
    rig.until_gone()?;
    assert_eq!(rig.on_hub()?, None);
    Ok(())
}

#[test]
fn ingress_objects_come_and_go_with_the_setting_and_the_export() -> Result<()> {
    let _turn = turn::sandbox();
    let rig = Rig::bookinfo()?;
    rig.make_slice(true)?;
    rig.start_pod("p1")?;
    rig.start_pod("p2")?;
    let observer = rig.serve("observe")?;
    observer.until_logged("create ServiceExportConfig kubeslice-lab/reviews-bookinfo-west")?;
    observer.until_logged("create VirtualService kubeslice-system/reviews-bookinfo")?;
    assert_eq!((observer.metric("postern_writes_total")?, rig.on_hub()?), (0, None));
    drop(observer);

    let _postern = rig.serve("manage")?;
    rig.until_event("SyncServiceExportStatusFailed", "cannot create ServiceEntry")?;
    rig.worker.define(ISTIO)?;
    rig.until_event("IngressGWPodReconcileFailed", "has no ingress pod")?;
    rig.until_status("PENDING", 2)?;
    rig.set_slice(&json!({"appPods": rig.app_pods(Some("10.1.1.1"))}))?;
    let status = rig.until_status("READY", 2)?;
    assert_eq!((&status["ingressGwEnabled"], status["ingressGwPod"]["nsmIp"].text()), (&json!(true), "10.1.1.1"));
    let ingress = "reviews-ingress.west.bookinfo.svc.slice.local";
    let endpoint = json!({"podName": "reviews-bookinfo-ingress", "cluster": "west", "nsmIp": "10.1.1.1", "dnsName": ingress, "port": 8080});
    assert_eq!(rig.until_hub_has(Some(&["10.1.1.1"]))?["spec"]["serviceDiscoveryEndpoints"][0], endpoint);

    let host = |pod| format!("{pod}.west.reviews.bookinfo.svc.slice.local");
    let leg =
        |pod, port, weight| json!({"destination": {"host": host(pod), "port": {"number": port}}, "weight": weight});
    let route = || rig.worker.api.get(ROUTE, SYSTEM, "reviews-bookinfo");
    let wanted = json!({
        "hosts": [ingress, "reviews.bookinfo.svc.slice.local"], "exportTo": ["."],
        "gateways": ["kubeslice-system/convoy-istio-ingressgateway"],
        "http": [{"route": [leg("p1", 9080, 50), leg("p2", 9080, 50)]}],
    });
    assert_eq!(route()?["spec"], wanted);
    let entry = rig.until_istio_has(ENTRY, 2)?.remove(0);
    let wanted = json!({
        "hosts": [host("p1")], "exportTo": ["."], "location": "MESH_INTERNAL", "resolution": "STATIC",
        "ports": [{"name": "http", "protocol": "TCP", "number": 9080, "targetPort": 9080}],
        "endpoints": [{"address": "10.1.0.1"}],
    });
    assert_eq!(entry["spec"], wanted);
    rig.worker.api.delete(ENTRY, SYSTEM, entry.name())?;
    until_equal("/spec", &wanted, || rig.worker.api.get(ENTRY, SYSTEM, entry.name()))?;

    rig.set_ready("p2", "False")?;
    rig.edit(&json!({"spec": {"ports": [{"name": "grpc", "containerPort": 9090}]}}))?;
    until_equal("/spec/tcp", &json!([{"route": [leg("p1", 9090, 100)]}]), route)?;
    assert_eq!(route()?["spec"]["http"], Value::Null);
    assert_eq!(rig.until_istio_has(ENTRY, 1)?[0]["spec"]["ports"][0]["number"], 9090);

    let turn = |on| rig.set_slice(&json!({"sliceConfig": {"externalGatewayConfig": {"ingress": {"enabled": on}}}}));
    turn(false)?;
    rig.until_hub_has(Some(&["10.1.0.1"]))?;
    rig.until_istio_has(ENTRY, 0)?;
    rig.until_istio_has(ROUTE, 0)?;
    let status = rig.until_status("READY", 1)?;
    assert_eq!([&status["ingressGwEnabled"], &status["ingressGwPod"]], [&Value::Null; 2]);

    turn(true)?;
    rig.until_istio_has(ROUTE, 1)?;
    rig.worker.api.delete(EXPORT, rig.namespace, rig.name)?;
    rig.until_gone()?;
    assert_eq!((rig.worker.api.list(ENTRY, SYSTEM, "")?, rig.worker.api.list(ROUTE, SYSTEM, "")?), (vec![], vec![]));
    assert_eq!(rig.on_hub()?, None);
    Ok(())
}

#[test]
fn while_the_hub_is_down_local_work_goes_on_and_deletion_waits() -> Result<()> {
    let _turn = turn::sandbox();
    let mut rig = Rig::iperf()?;
    rig.worker.define(ISTIO)?;
    rig.make_slice(true)?;
    rig.set_slice(&json!({"appPods": rig.app_pods(Some("10.1.1.1"))}))?;
    rig.start_pod("p1")?;
    for name in ["deleted", "forced"] {
        rig.worker.api.create(EXPORT, "iperf", &export(name, rig.slice, &json!({})))?;
    }
    let postern = rig.serve("manage")?;
    let hub_holds = |rig: &Rig, count: usize| {
        until_equal("", &json!(count), || Ok(rig.hub.api.list(CONFIG, PROJECT, "")?.len().into()))
    };
    hub_holds(&rig, 3)?;
    rig.until_status("READY", 1)?;

    rig.hub.server.stop();
    rig.until_status("ERROR", 1)?;
    rig.until_event("SyncServiceExportStatusFailed", "the hub is out of reach")?;
    assert_eq!(postern.metric("postern_hub_connected")?, 0);
    rig.start_pod("p2")?;
    rig.set_slice(&json!({"appPods": rig.app_pods(Some("10.1.1.2"))}))?;
    rig.until_status("ERROR", 2)?;
    rig.until_istio_has(ENTRY, 2)?;
    rig.worker.api.delete(EXPORT, "iperf", "deleted")?;
    rig.until_event("ServiceExportDeleteFailed", "the hub is out of reach")?;
    rig.worker.api.delete(EXPORT, "iperf", "forced")?;
    rig.worker.api.patch(EXPORT, "iperf", "forced", &json!({"metadata": {"finalizers": null}}))?;
    throughout(A_WHILE, "the deletion waits", || rig.worker.api.get(EXPORT, "iperf", "deleted").map(drop))?;

    rig.hub.server.resume()?;
    rig.until_hub_has(Some(&["10.1.1.2"]))?;
    rig.until_status("READY", 2)?;
    hub_holds(&rig, 1)?;
    until_equal("", &json!(1), || Ok(rig.worker.api.list(EXPORT, "iperf", "")?.len().into()))?;

    // A hub that answers and refuses is an error too.
    let rules = rig.hub.api.get(ROLE, PROJECT, "worker")?["rules"].take();
    let mut reading = rules.clone();
    reading[0]["verbs"] = json!(["list", "watch"]);
    rig.hub.api.patch(ROLE, PROJECT, "worker", &json!({"rules": reading}))?;
    rig.edit(&json!({"spec": {"aliases": ["a.example"]}}))?;
    rig.until_event("SyncServiceExportStatusFailed", "cannot patch resource \"serviceexportconfigs\"")?;
    rig.until_status("ERROR", 2)?;
    rig.hub.api.patch(ROLE, PROJECT, "worker", &json!({"rules": rules}))?;
    rig.until_status("READY", 2).map(drop)
}

#[test]
fn admission_refuses_what_cannot_work_and_warns_of_a_missing_slice() -> Result<()> {
    let _turn = turn::sandbox();
    let worker = rig::worker()?;
    let _postern = worker.serve(&["modules.exports.mode=admit"])?;
    worker.api.create(Kind::NAMESPACE, "", &json!({"metadata": {"name": "eu-iperf"}}))?;
    worker.api.create(EXPORT, "eu-iperf", &export("api", "red", &json!({"aliases": ["api.example"]})))?;
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "Like"}]});
    for (name, spec, told) in [
        ("web", json!({"ports": []}), "spec.ports: list at least one port"),
        ("web", json!({"selector": selector}), "spec.selector.matchExpressions[0].operator: must be one of"),
        ("web", json!({"selector": {"matchLabels": null}}), "spec.selector: an empty selector would export every pod"),
        ("web", json!({"aliases": ["a b"]}), "spec.aliases[0]: \"a b\" is not a DNS name"),
        ("web", json!({"aliases": ["API.example"]}), "is an alias of eu-iperf/api in the same slice"),
        ("api-eu", json!({}), "metadata.name: this export and eu-iperf/api would both be api-eu-iperf"),
        ("web", json!({}), "Warning: spec.slice: there is no Slice \"red\""),
    ] {
        eventually(&format!("kubectl says {told:?}"), || {
            let mut kubectl = worker.server.command("kubectl");
            kubectl.args(["create", "--dry-run=server", "--namespace=iperf", "--warnings-as-errors", "-f-"]);
            let said = kubectl.feed(&export(name, "red", &spec).to_string()).err().context("nothing")?.to_string();
            ensure!(said.contains(told) && said.contains("is invalid") != told.starts_with("Warning"), "{said}");
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn postern_check_judges_exports_together_and_skips_imports() -> Result<()> {
    let _turn = turn::sandbox();
    let [a, b] = ["a", "b"].map(|name| export(name, "red", &json!({"aliases": ["api.example"]})));
    let import = json!({"apiVersion": EXPORT.0, "kind": "ServiceImport", "metadata": {"name": "c"}});
    let said = lab::check(&[], &[a, b, import])?;
    assert_eq!(said, [r#"spec.aliases[0]: "api.example" is an alias of default/a in the same slice; choose another"#]);
    Ok(())
}

#[test]
fn observe_and_the_commands_tell_why_a_pod_is_left_out_and_cleanup_withdraws_the_export() -> Result<()> {
    let _turn = turn::sandbox();
    let rig = Rig::bookinfo()?;
    let says = |command: &str, code, parts: &[&str]| {
        rig.worker.until_says(&format!("{command} --module exports"), code, parts)
    };
    says("preflight", 0, &["set modules.exports.clusterName"])?;
    rig.worker.define(ISTIO)?;
    rig.make_slice(true)?;
    rig.set_slice(&json!({"appPods": rig.app_pods(Some("10.1.1.1"))}))?;
    ["p1", "stranger"].into_iter().try_for_each(|pod| rig.start_pod(pod))?;
    let observer = rig.serve("observe")?;
    observer.until_logged(
        "pod stranger has no NSM address in the Slice's status.appPods; pod p1 is exported at 10.1.0.1",
    )?;
    drop(observer);

    rig.set_ready("p1", "False")?;
    let postern = rig.serve("manage")?;
    rig.until_event("NoPodExported", "pod p1 is not Ready")?;
    says("explain bookinfo/reviews", 1, &["offers no pod", "pod p1 is not Ready", "pod stranger has no NSM address"])?;
    rig.worker.until_says("status", 1, &["ServiceExport bookinfo/reviews offers no pod"])?;
    let annotated = |value| json!({"metadata": {"annotations": {"postern.dev/publish-not-ready-addresses": value}}});
    eventually("a wrong value is refused", || {
        let refusal = rig.edit(&annotated(format!("yes{}", fastrand::u32(..)))).err().context("it was admitted")?;
        ensure!(refusal.to_string().contains("must be \"true\" or \"false\""), "{refusal}");
        Ok(())
    })?;
    rig.edit(&annotated("true".into()))?;
    rig.until_status("READY", 1)?;
    says("explain -n bookinfo reviews", 0, &["offers 1 of 2 pods"])?;

    drop(postern);
    let cleanup = format!("cleanup bookinfo/reviews --hub-kubeconfig {}", rig.hub.server.kubeconfig("admin").display());
    says(&format!("{cleanup} --cluster-name wets"), 1, &["stays, as it is READY and the hub has no"])?;
    says(&cleanup, 0, &["delete ServiceExportConfig kubeslice-lab/reviews-bookinfo-west", "remove the finalizer"])?;
    assert_eq!((rig.on_hub()?, rig.worker.api.list(ENTRY, SYSTEM, "")?), (None, vec![]));
    let export = rig.export()?;
    assert_eq!(
        (export["metadata"]["finalizers"].items().len(), export["status"]["exportStatus"].text()),
        (0, "PENDING")
    );
    Ok(())
}

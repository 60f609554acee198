//! What holding costs the rest of the cluster while Postern is down, and the way out.

use anyhow::{Result, ensure};
use lab::{BUSYBOX, Json, Kind, NODES, OUTSIDE_V4, RELEASE, RELEASE_NAMESPACE, eventually};
use serde_json::json;

use super::{is_held, until_event};
use crate::{
    cli::postern,
    egress::{spec, until_carried},
    failover::traffic::Witness,
    resilience::{controller, operations::pause},
    turn,
};

#[test]
fn with_postern_down_only_the_pods_that_would_have_to_be_held_are_refused() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (scope, other) = (lab.scope("down")?, lab.scope("bystander")?);
    let sources = "sources: [{pods: {}, except: [{podSelector: {matchLabels: {app: dns}}}]}]";
    scope.gateway("exit", &format!("{{replicas: 0, external: {{subnet: external}}, {sources}}}"))?.ready()?;
    let bypassing = spec("replicas: 0, whenUnavailable: Bypass");
    other.gateway("exit", &bypassing)?.until_false("Ready", "replicas is 0")?;

    let _stopped = controller::stop(&lab)?;
    let refusal = scope.pod("selected").create().err().map(|error| error.to_string()).unwrap_or_default();
    assert!(refusal.contains("hold.postern.dev"), "{refusal}");
    scope.pod("on-host").with(|pod| pod["spec"]["hostNetwork"] = true.into()).start()?;
    for pod in
        [scope.pod("left-out").label("app", "dns"), other.pod("plain"), other.pod("bypass").label("exit", "gateway")]
    {
        pod.start()?.until_seen_as_node(OUTSIDE_V4)?;
    }
    let (status, explained) =
        (postern(&lab, "status", "")?, postern(&lab, &format!("explain {}/plain", other.name), "")?);
    for said in [status.out, explained.out] {
        assert!(said.contains("no controller runs the gateways, as no replica of Postern is ready"), "{said}");
    }
    Ok(())
}

#[test]
fn a_held_pod_says_why_and_either_way_out_lets_it_start() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let _chart = lab.reinstaller()?;
    let scope = lab.scope("way-out")?;
    let gateway = scope.gateway("exit", &spec("replicas: 0"))?;
    gateway.ready()?;
    let paused = pause(&lab, &gateway)?;
    scope.pod("first").label("exit", "gateway").create()?;
    let why = format!("gateway {}/exit selects it, and is paused", scope.name);
    until_event(&lab, &scope, "HeldUntilRouted", &why)?;
    let explained = postern(&lab, &format!("explain {}/first", scope.name), "")?.out;
    assert!(explained.contains(&format!("is held until it is routed: {why}")), "{explained}");
    assert!(controller::metric(&lab, &controller::leader(&lab, "")?, "postern_held_pods")? > 0.0);

    eventually("status names the pod", || {
        ensure!(postern(&lab, "status", "")?.out.contains(&format!("1 pod held until routed: {}/first", scope.name)));
        Ok(())
    })?;
    let said = postern(&lab, "cleanup --held-pods", "")?.out;
    assert_eq!(said.trim(), format!("pod {}/first: remove the scheduling gate", scope.name));
    scope.running("first")?.until_seen_as_node(OUTSIDE_V4)?;

    scope.pod("second").label("exit", "gateway").create()?;
    assert!(is_held(&lab.api().get(Kind::POD, &scope.name, "second")?));
    lab.kubectl(&["delete", "mutatingwebhookconfiguration", "postern-pods"])?;
    scope.running("second")?;
    paused.now()?;
    assert_eq!(gateway.until_false("Ready", "postern-pods is missing")?["reason"], "PodsNotHeld");
    lab.install(&[])?;
    gateway.ready().map(drop)
}

#[test]
fn a_cluster_whose_every_node_restarts_comes_back_with_a_gateway_that_selects_everything() -> Result<()> {
    let _turn = turn::quiet();
    let lab = turn::lab()?;
    let (api, scope, witness) = (lab.api(), lab.scope("cold")?, Witness::start());
    let gateway = scope
        .gateway("exit", "{replicas: 2, external: {subnet: external}, sources: [{pods: {namespaceSelector: {}}}]}")?;
    gateway.ready()?;
    let script = format!("until nc -w 2 {OUTSIDE_V4} {} </dev/null; do sleep 0.2; done", witness.port);
    let first_act = json!([{"name": "connect", "image": BUSYBOX, "command": ["sh", "-c", script]}]);
    let pod = |name| scope.pod(name).with(|pod| pod["spec"]["initContainers"] = first_act.clone());
    let stays = pod("stays").start()?;

    let outages = NODES.iter().map(|node| lab.outage(node.name)).collect::<Result<Vec<_>>>()?;
    // Postern's and the gateway's own pods must be made again too, with no replica to answer for them.
    lab.kubectl(&["delete", "pods", "--all", "--force", "--namespace", RELEASE_NAMESPACE])?;
    let on_pod_network = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "own"},
        "spec": {"serviceAccountName": RELEASE, "containers": [{"name": "main", "image": BUSYBOX}]}});
    lab.kubectl_with(
        &["create", "--dry-run=server", "--namespace", RELEASE_NAMESPACE, "-f", "-"],
        &on_pod_network.to_string(),
    )?;
    let replica = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "replica", "labels": {"postern.dev/gateway": "a"}},
        "spec": {"containers": [{"name": "main", "image": BUSYBOX}]}});
    lab.kubectl_with(
        &["create", "--dry-run=server", "--namespace", RELEASE_NAMESPACE, "-f", "-"],
        &replica.to_string(),
    )?;
    let before = witness.calls().len();
    outages.into_iter().try_for_each(lab::Undo::now)?;

    eventually("the pod that stayed has connected again", || {
        ensure!(witness.calls().len() > before);
        ensure!(api.get(Kind::POD, &scope.name, "stays")?.condition("Ready")["status"] == "True");
        Ok(())
    })?;
    eventually("a new pod is admitted", || pod("new").create())?;
    for pod in [scope.running("new")?, stays] {
        until_carried(&pod, &gateway, OUTSIDE_V4)?;
    }
    assert!(witness.calls().iter().all(|exit| NODES.iter().all(|node| node.v4() != *exit)), "{:?}", witness.calls());
    Ok(())
}

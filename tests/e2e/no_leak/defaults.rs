//! Whose traffic a gateway takes when its spec says little, and what can take it away.

use anyhow::{Result, ensure};
use lab::{Gateway, Json, Kind, OUTSIDE_V4, eventually};
use serde_json::{Value, json};

use super::until_event;
use crate::{
    cli::postern,
    egress::{spec, until_carried},
    resilience::controller,
    turn,
};

const BY_LABEL: &str = "{external: {subnet: external}, sources: [{pods: {podSelector: {matchLabels: {of: $NS}}}}]}";

#[test]
fn a_source_means_its_own_namespace_and_one_that_was_stored_without_that_default_keeps_all() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let _chart = lab.reinstaller()?;
    let (scope, other) = (lab.scope("own")?, lab.scope("stranger")?);
    // The first release's webhook added no selector and no approval, and its controller wrote a status.
    let stopped = controller::stop(&lab)?;
    lab.kubectl(&["delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "postern"])?;
    let gateway = eventually("the API server has dropped the webhook", || {
        let manifest = Gateway::manifest("exit", BY_LABEL).replace("$NS", &scope.name);
        let tried =
            lab.kubectl_with(&["create", "-n", &scope.name, "--dry-run=server", "-oyaml", "-f", "-"], &manifest)?;
        ensure!(!tried.contains("namespaceSelector"));
        scope.gateway("exit", BY_LABEL)
    })?;
    lab.api().patch_status(Kind::GATEWAY, &scope.name, "exit", &json!({"observedGeneration": 1}))?;
    stopped.now()?;
    let (own, stranger) =
        (scope.pod("own").label("of", &scope.name).start()?, other.pod("it").label("of", &scope.name).start()?);
    until_carried(&stranger, &gateway, OUTSIDE_V4)?;
    let leaks = stranger.leaks()?;
    let listed = |wanted: bool| {
        let said = postern(&lab, "preflight", "")?.err;
        ensure!(said.contains(&format!("would narrow it to {}", scope.name)) == wanted, "{said}");
        Ok(())
    };
    listed(true)?;

    lab.install(&[])?;
    let selector = |object: &Value| object["spec"]["sources"][0]["pods"]["namespaceSelector"].clone();
    gateway.until("has its meaning written out", |it| selector(it) == json!({}))?;
    until_carried(&stranger, &gateway, OUTSIDE_V4)?;
    assert_eq!(leaks.packets()?, 0);
    listed(true)?;

    scope.gateway("exit", BY_LABEL)?;
    assert_eq!(selector(&gateway.get()?), json!({"matchLabels": {"kubernetes.io/metadata.name": scope.name}}));
    stranger.until_seen_as_node(OUTSIDE_V4)?;
    until_carried(&own, &gateway, OUTSIDE_V4)?;
    listed(false)
}

#[test]
fn a_team_is_told_of_a_catch_all_that_takes_its_pods_and_except_gives_them_back() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (team, admin) = (lab.scope("team")?, lab.scope("admin")?);
    let own = team.gateway("exit", &spec("replicas: 1"))?;
    let (chosen, plain) = (team.pod("chosen").label("exit", "gateway").start()?, admin.pod("plain").start()?);
    until_carried(&chosen, &own, OUTSIDE_V4)?;
    let leaks = chosen.leaks()?;

    let all = admin.gateway("all", "{external: {subnet: external}, sources: [{subnets: [ovn-default]}]}")?;
    let shadowed = own.until("is shadowed", |it| it.condition("Shadowed")["status"] == "True")?;
    assert_eq!(shadowed.condition("Ready")["reason"], "Shadowed");
    let words = format!("leaves by {}/all", admin.name);
    until_event(&lab, &team, "Shadowed", &words)?;
    let status = postern(&lab, "status", "")?;
    assert!(status.code == Some(1) && status.out.contains(&words), "{status:?}");

    let except = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}}}]);
    all.patch(&json!({"sources": [{"subnets": ["ovn-default"], "except": except}]}))?;
    until_carried(&chosen, &own, OUTSIDE_V4)?;
    until_carried(&plain, &all, OUTSIDE_V4)?;
    assert_eq!((own.get()?.condition("Shadowed")["status"].text(), leaks.packets()?), ("False", 0));
    team.pod("left-out").start()?.until_seen_as_node(OUTSIDE_V4)
}

#[test]
fn a_route_of_its_own_is_refused_on_a_selected_pod_and_reported_where_the_pod_had_it_first() -> Result<()> {
    const NORTH: &str = "ovn.kubernetes.io/north_gateway";
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("north")?;
    let routed = |name| scope.pod(name).label("exit", "gateway").annotation(NORTH, "100.64.0.2");
    routed("first").start()?;
    let gateway = scope.gateway("exit", &spec("replicas: 0"))?;
    assert_eq!(
        gateway.until_false("Ready", &format!("{}/first ({NORTH})", scope.name))?["reason"],
        "SourceHasOwnRoute"
    );

    let annotate = |hop: &str| {
        lab.api().patch(Kind::POD, &scope.name, "first", &json!({"metadata": {"annotations": {NORTH: hop}}}))
    };
    scope.kubectl(&["delete", "pod", "first"])?;
    scope.pod("first").label("exit", "gateway").start()?;
    gateway.ready()?;
    for refused in [routed("second").create().err(), annotate("100.64.0.2").err()] {
        let said = refused.map(|error| error.to_string()).unwrap_or_default();
        assert!(said.contains(NORTH) && said.contains("past the gateway"), "{said}");
    }
    Ok(())
}

#[test]
fn a_typo_in_the_agents_priority_class_replaces_no_pod_and_a_right_one_replaces_all() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("class")?;
    let gateway = |name, range| {
        scope.gateway(name, &format!("{{external: {{subnet: external}}, sources: [{{cidrs: [{range}]}}]}}"))
    };
    let gateways = [gateway("a", "10.255.0.0/24")?, gateway("b", "10.255.1.0/24")?];
    let each_pod = |pointer: &str| -> Result<Vec<Value>> {
        gateways.iter().try_for_each(|gateway| gateway.ready().map(drop))?;
        let pods = [gateways[0].pods()?, gateways[1].pods()?].concat();
        Ok(pods.iter().map(|pod| pod.pointer(pointer).cloned().unwrap_or_default()).collect())
    };
    let before = each_pod("/metadata/uid")?;
    let _chart = controller::configure(&lab, &["agent.priorityClassName=hihg"])?;
    assert_eq!(
        gateways[0].until_false("AgentCurrent", "no PriorityClass with name hihg")?["reason"],
        "AgentChangeRefused"
    );
    assert!(postern(&lab, "status", "")?.out.contains("correct the chart's agent values"));
    assert_eq!(each_pod("/metadata/uid")?, before);

    scope.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: hihg}, value: 1000}")?;
    eventually("both have the class", || {
        ensure!(each_pod("/spec/priorityClassName")? == ["hihg"; 2]);
        Ok(())
    })
}

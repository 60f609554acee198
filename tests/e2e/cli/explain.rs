use std::net::IpAddr;

use anyhow::{Result, ensure};
use lab::{DEFAULT_VPC, ELSEWHERE_V4, Json, Lab, NORTHBOUND, OUTSIDE_V4, OUTSIDE_V6, Pod, Undo, eventually};
use serde_json::{Value, json};

use super::{LABELLED, postern, status::until_problem};
use crate::{manual::unpauser, turn};

fn explain(lab: &Lab, pod: &Pod, flags: &str) -> Result<Value> {
    postern(lab, &format!("explain {} -o json {flags}", pod.target()), "")?.json()
}

/// Waits until `explain`, with and without OVN, names this gateway and the one address that the server really sees.
fn agrees(lab: &Lab, pod: &Pod, server: IpAddr, gateway: Option<&str>) -> Result<Value> {
    let gateway = json!(gateway.map(|name| format!("{}/{name}", pod.namespace)));
    eventually(&format!("explain is right about {} and {server}", pod.name), || {
        let (answer, seen) = (explain(lab, pod, &format!("--to {server}"))?, pod.seen_as(server)?);
        let path = &answer["paths"][0];
        ensure!(path["seenAs"] == json!([seen]) && path["gateway"] == gateway, "it is seen as {seen}: {answer:#}");
        let informed = explain(lab, pod, &format!("--to {server} --ovn-northbound {NORTHBOUND}"))?;
        ensure!(informed == answer, "with OVN it says {informed:#}, and without {answer:#}");
        Ok(answer)
    })
}

#[test]
fn it_names_the_address_that_the_outside_sees() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("explain")?;
    let bfd = "bfd: {enabled: true}, destinations: {exclude: [203.0.113.128/25]}";
    let wide = scope.gateway("wide", &format!("{{replicas: 2, external: {{subnet: external}}, {LABELLED}, {bfd}}}"))?;
    let names = ["a", "b", "c", "d"];
    names.iter().try_for_each(|name| scope.pod(name).label("exit", "gateway").create())?;
    let other = scope.pod("other").start()?;
    let pods = names.iter().map(|name| scope.running(name)).collect::<Result<Vec<_>>>()?;
    wide.ready()?;
    for (pod, server) in pods.iter().flat_map(|pod| [(pod, OUTSIDE_V4), (pod, OUTSIDE_V6)]) {
        agrees(&lab, pod, server, Some("wide"))?;
    }
    let unselected = agrees(&lab, &other, OUTSIDE_V4, None)?;
    assert_eq!(unselected["notMatching"][0]["reason"], "no podSelector matches the pod's labels");
    let excluded = agrees(&lab, &pods[0], ELSEWHERE_V4, None)?;
    assert_eq!(excluded["lost"][0]["reason"], "its destinations leave this traffic out");
    let inside = explain(&lab, &pods[0], &format!("--to {}", other.addresses[0]))?;
    assert_eq!(inside["paths"][0]["exit"], "cluster");

    let source = format!("sources: [{{cidrs: [{}]}}]", pods[0].address_like(OUTSIDE_V4)?);
    let rest = "precedence: 1, destinations: {include: [203.0.113.0/26]}";
    let narrow = scope.gateway("narrow", &format!("{{external: {{subnet: external}}, {source}, {rest}}}"))?;
    narrow.ready()?;
    let overlapping = agrees(&lab, &pods[0], OUTSIDE_V4, Some("narrow"))?;
    let reason = format!("{}/narrow wins, because its precedence is higher", scope.name);
    assert_eq!(overlapping["lost"], json!([{"gateway": format!("{}/wide", scope.name), "reason": reason}]));
    let drawing = postern(&lab, &format!("explain -n {} a", scope.name), "")?.out;
    eprintln!("{drawing}");
    for part in
        [") to 203.0.113.0/26", "to anywhere outside but 203.0.113.0/26, 203.0.113.128/25", "pods with exit=gateway"]
    {
        assert!(drawing.contains(part), "{part}");
    }

    narrow.patch(&json!({"replicas": 0}))?;
    eventually("explain says that the traffic is dropped, and it is", || {
        let answer = explain(&lab, &pods[0], &format!("--to {OUTSIDE_V4}"))?;
        ensure!(answer["paths"][0]["exit"] == "dropped" && pods[0].seen_as(OUTSIDE_V4).is_err(), "{answer:#}");
        Ok(())
    })?;
    narrow.patch(&json!({"whenUnavailable": "Bypass"}))?;
    let bypassed = agrees(&lab, &pods[0], OUTSIDE_V4, Some("wide"))?;
    assert!(bypassed["lost"][0]["reason"].text().ends_with("whenUnavailable is Bypass"));
    Ok(())
}

#[test]
fn it_follows_a_local_replica_and_names_a_policy_that_shadows_it() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("shadow")?;
    let spec = format!("{{replicas: 2, trafficPolicy: Local, external: {{subnet: external}}, {LABELLED}}}");
    let member = scope.gateway("exit", &spec)?.ready()?["status"]["members"][1].clone();
    let pod = scope.pod("client").label("exit", "gateway").node(member["node"].text()).start()?;
    assert_eq!(agrees(&lab, &pod, OUTSIDE_V4, Some("exit"))?["paths"][0]["replicas"][0]["pod"], member["pod"]);

    let expression = format!("ip4.src == {}", pod.address_like(OUTSIDE_V4)?);
    lab.nbctl(&["lr-policy-add", DEFAULT_VPC, "29400", &expression, "drop"])?;
    let again = lab.clone();
    let _undo = Undo::new(move || again.nbctl(&["lr-policy-del", DEFAULT_VPC, "29400", &expression]).map(drop));
    lab.settle()?;
    let answer = explain(&lab, &pod, &format!("--to {OUTSIDE_V4} --ovn-northbound {NORTHBOUND}"))?;
    assert!(answer["paths"][0]["exit"] == "shadowed" && pod.seen_as(OUTSIDE_V4).is_err(), "{answer:#}");
    assert!(answer["lost"][0]["reason"].text().contains("priority 29400"), "{answer:#}");

    let absent = postern(&lab, &format!("explain {}/absent", scope.name), "")?;
    assert!(absent.code == Some(2) && absent.err.contains("there is no pod absent"), "{absent:?}");
    Ok(())
}

#[test]
fn it_says_when_rows_do_not_follow_the_spec() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("outdated")?;
    let gateway = scope.gateway("exit", &format!("{{external: {{subnet: external}}, {LABELLED}}}"))?;
    let pod = scope.pod("client").label("exit", "gateway").start()?;
    gateway.ready()?;
    assert_eq!(agrees(&lab, &pod, OUTSIDE_V4, Some("exit"))?["notes"], json!([]));
    let to = format!("--to {OUTSIDE_V4}");
    let kubectl =
        |words: &str| lab.kubectl(&[&["-n", &scope.name][..], &words.split(' ').collect::<Vec<_>>()].concat());
    let note =
        format!("this answer may be wrong, as OVN may hold older rows of {}/exit; see `postern status`", scope.name);

    let outage = lab.outage("ovn-nb")?;
    kubectl("label pod client exit-")?;
    gateway.until_false("Ready", "unreachable")?;
    assert!(gateway.external_like(OUTSIDE_V4)?.contains(&pod.seen_as(OUTSIDE_V4)?));
    assert_eq!(explain(&lab, &pod, &to)?["notes"], json!([note]));
    outage.now()?;
    gateway.ready()?;
    assert_eq!(agrees(&lab, &pod, OUTSIDE_V4, None)?["notes"], json!([]));

    let _unpause = unpauser(&lab, &gateway);
    kubectl("annotate pveg exit postern.dev/paused=true")?;
    assert_eq!(explain(&lab, &pod, &to)?["notes"], json!([note]));
    // A new pod would be held, so this one is labelled once it runs.
    let late = scope.pod("late").start()?;
    late.label("exit", Some("gateway"))?;
    let informed = explain(&lab, &late, &format!("{to} --ovn-northbound {NORTHBOUND}"))?;
    assert_eq!(informed["paths"][0]["seenAs"], json!([late.seen_as(OUTSIDE_V4)?]));
    let reason = "its spec selects the pod, but it is paused, and its rows do not hold it";
    assert_eq!(informed["notMatching"][0]["reason"], reason);
    kubectl("delete pveg exit --wait=false")?;
    until_problem(&lab, "is paused, so its deletion waits").map(drop)
}

#[test]
fn it_names_a_cause_once_though_the_status_repeats_it() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("typo")?;
    let gateway = scope.gateway("exit", &format!("{{external: {{subnet: extrnal}}, {LABELLED}}}"))?;
    let pod = scope.pod("client").label("exit", "gateway").start()?;
    let cause = "external Subnet extrnal does not exist";
    gateway.until_false("Ready", cause)?;
    let answer = explain(&lab, &pod, &format!("--to {OUTSIDE_V4}"))?;
    assert_eq!(answer["notes"].to_string().matches(cause).count(), 1, "{answer:#}");
    Ok(())
}

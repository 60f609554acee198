//! Whatever keeps a gateway from being Ready is named in its status, and removing it is enough.

use anyhow::Result;
use lab::{BUSYBOX, Gateway, Json, Kind, Lab, OUTSIDE_V4, RELEASE_NAMESPACE, Undo};
use postern::{api::Key, egress::names};
use serde_json::json;

use super::{spec, until_carried};
use crate::turn;

#[test]
fn a_missing_source_subnet_is_named_while_the_others_work() -> Result<()> {
    let _turn = turn::shared();
    let scope = turn::lab()?.scope("sources")?;
    let subnet = |name: &str, cidr: &str| {
        scope.apply(&format!(
            "{{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {{name: {name}}}, spec: {{cidrBlock: {cidr}}}}}"
        ))?;
        scope.pod(name).subnet(name).start()
    };
    let [present, late] = ["present", "late"].map(|name| format!("{}-{name}", scope.name));
    let pod = subnet(&present, "10.21.0.0/24")?;
    let sources = format!("sources: [{{subnets: [{present}, {late}]}}]");
    let gateway = scope.gateway("exit", &format!("{{external: {{subnet: external}}, {sources}}}"))?;
    gateway.until_false("SourcesResolved", &late)?;
    until_carried(&pod, &gateway, OUTSIDE_V4)?;

    let pod = subnet(&late, "10.22.0.0/24")?;
    gateway.until("resolves its sources", |object| object.condition("SourcesResolved")["status"] == "True")?;
    until_carried(&pod, &gateway, OUTSIDE_V4)
}

#[test]
fn a_pod_that_cannot_be_scheduled_is_named() -> Result<()> {
    let _turn = turn::shared();
    let scope = turn::lab()?.scope("schedule")?;
    let gateway = scope.gateway("exit", &spec("workload: {nodeSelector: [{matchLabels: {rack: nowhere}}]}"))?;
    let condition = gateway.until_false("Ready", "didn't match Pod's node affinity")?;
    assert!(condition["message"].text().contains(gateway.pods()?[0].name()), "{condition}");

    gateway.patch(&json!({"workload": {"nodeSelector": [{"matchLabels": {"kubernetes.io/hostname": "node2"}}]}}))?;
    assert_eq!(gateway.ready()?["status"]["workload"]["nodes"], json!(["node2"]));
    Ok(())
}

#[test]
fn a_pod_that_cannot_start_is_named() -> Result<()> {
    let _turn = turn::shared();
    let scope = turn::lab()?.scope("start")?;
    let gateway = scope.gateway("exit", &spec(&format!("workload: {{image: '{BUSYBOX}'}}")))?;
    let condition = gateway.until_false("Ready", "executable file not found")?;
    assert!(condition["message"].text().contains(gateway.pods()?[0].name()), "{condition}");

    gateway.patch(&json!({"workload": {"image": null}}))?;
    gateway.ready().map(drop)
}

#[test]
fn what_forbids_creating_the_pods_is_named() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("forbidden")?;
    let enforce = |lab: &Lab, change: &str| {
        lab.kubectl(&["label", "namespace", RELEASE_NAMESPACE, &format!("pod-security.kubernetes.io/enforce{change}")])
            .map(drop)
    };
    enforce(&lab, "=baseline")?;
    let allow = Undo::new(move || enforce(&lab, "-"));
    let gateway = scope.gateway("exit", &spec(""))?;
    gateway.until_false("Ready", "violates PodSecurity")?;

    allow.now()?;
    gateway.ready().map(drop)
}

#[test]
fn a_foreign_deployment_of_the_same_name_is_reported_and_never_adopted() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("foreign")?;
    let name = &names::workload("", &Key::new(&scope.name, "exit"));
    lab.kubectl(&["create", "deployment", name, "--namespace", RELEASE_NAMESPACE, "--replicas=0", "--image", BUSYBOX])?;
    let untouched = lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, name)?;
    let check = || {
        let now = lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, name)?;
        for part in ["/spec", "/metadata/uid", "/metadata/labels", "/metadata/ownerReferences"] {
            assert_eq!(now.pointer(part), untouched.pointer(part), "{part}");
        }
        anyhow::Ok(())
    };
    let blocked = || {
        let gateway = scope.gateway("exit", &spec(""))?;
        let condition = gateway.until_false("Init", name)?;
        assert_ne!(condition["reason"], "Processing");
        anyhow::Ok(gateway)
    };
    let gateway = blocked()?;
    check()?;
    gateway.delete()?;
    check()?;

    let gateway = blocked()?;
    lab.api().delete(Kind::DEPLOYMENT, RELEASE_NAMESPACE, name)?;
    gateway.ready().map(drop)
}

#[test]
fn with_ovn_unreachable_admission_answers_and_the_status_says_why() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("no-ovn")?;
    let pod = scope.pod("client").label("exit", "gateway").start()?;
    let outage = lab.outage("ovn-nb")?;

    let misplaced = "{external: {subnet: external, ips: [10.0.0.1]}, sources: [{subnets: [ovn-default]}]}";
    let refusal = scope.refusal(&Gateway::manifest("wrong", misplaced))?;
    assert!(refusal.contains("spec.external.ips[0]") && refusal.contains("198.51.100.0/24"), "{refusal}");
    let gateway = scope.gateway("exit", &spec(""))?;
    gateway.until_false("Ready", "northbound database is unreachable")?;

    outage.now()?;
    until_carried(&pod, &gateway, OUTSIDE_V4)
}

#[test]
fn a_private_subnet_that_drops_the_traffic_is_named() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("private")?;
    scope.apply("{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS}, spec: {cidrBlock: 10.23.0.0/24, private: true}}")?;
    let pod = scope.pod("client").label("exit", "gateway").subnet(&scope.name).start()?;
    let gateway = scope.gateway("exit", &spec(""))?;
    let condition = gateway.until_false("Ready", &format!("Subnet {} is private", scope.name))?;
    assert_eq!(condition["reason"], "SubnetIsPrivate");
    gateway.until("has a replica that serves", |object| object["status"]["members"][0]["serving"] == true)?;
    lab.settle()?;
    assert!(pod.seen_as(OUTSIDE_V4).is_err());

    lab.api().patch(Kind::SUBNET, "", &scope.name, &json!({"spec": {"allowSubnets": ["203.0.113.0/24"]}}))?;
    gateway.patch(&json!({"destinations": {"include": ["203.0.113.0/24"]}}))?;
    until_carried(&pod, &gateway, OUTSIDE_V4)
}

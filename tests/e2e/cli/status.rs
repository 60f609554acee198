use anyhow::{Result, ensure};
use lab::{Json, Kind, Lab, Sandbox, eventually};
use serde_json::{Value, json};

use super::{LABELLED, postern};
use crate::admission::stage::Stage;
use crate::turn;

/// What `preflight` reads of kube-ovn and Multus, and a user who may read only what it cannot do without.
const PREFLIGHT: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-ovn-controller, namespace: kube-system}
spec:
  selector: {matchLabels: {a: b}}
  template:
    metadata: {labels: {a: b}}
    spec:
      containers:
        - name: main
          image: localhost/kube-ovn:v1.16.2
          args: ["--ovn-nb-addr=tcp:127.0.0.1:6641", --service-cluster-ip-range=10.96.0.0/24]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: kube-ovn-webhook}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: multus-daemon-config, namespace: kube-system}
data: {daemon-config.json: "{}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: preflight}
rules: [{apiGroups: ["*"], resources: [deployments, pods, servicecidrs, vpcs], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: preflight}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preflight}
subjects: [{kind: ServiceAccount, name: postern, namespace: postern-system}]
"#;

/// A held pod, and a user who may list only gateways, in that pod's namespace.
const TENANT: &str = "
apiVersion: v1
kind: Pod
metadata: {name: held, namespace: default}
spec: {schedulingGates: [{name: postern.dev/routed}], containers: [{name: main, image: localhost/main:1}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenant, namespace: default}
rules: [{apiGroups: [postern.dev], resources: [vpcegressgateways], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}
subjects: [{kind: ServiceAccount, name: postern, namespace: postern-system}]
";

pub fn until_problem(lab: &Lab, words: &str) -> Result<Value> {
    eventually(&format!("status says {words:?}"), || {
        let ran = postern(lab, "status -o json", "")?;
        let problem = ran.json()?["problems"].items().iter().find(|it| it["what"].text().contains(words)).cloned();
        ensure!(ran.code == Some(1) && problem.is_some(), "{ran:?}");
        Ok(problem.unwrap_or_default())
    })
}

#[test]
fn status_shows_replicas_and_says_what_a_gateway_waits_for() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("status")?;
    scope.pod("client").label("exit", "gateway").start()?;
    let external = "external: {subnet: external, ips: [198.51.100.10]}";
    let gateway = scope.gateway("exit", &format!("{{{external}, bfd: {{enabled: true}}, {LABELLED}}}"))?;
    let status = gateway.until("serves", |it| it["status"]["ready"] == true && it["status"]["selectedPods"] == 1)?;
    let ran = postern(&lab, &format!("status -n {}", scope.name), "")?;
    eprintln!("{}", ran.out);
    let member = &status["status"]["members"][0];
    let row = format!("{}/exit 1/1 1 {} {} 198.51.100.10", scope.name, member["pod"].text(), member["node"].text());
    let words = ran.out.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [row.as_str(), "up yes", "the CA is valid for", "connected to tcp:192.0.2.10:6641", "No problems"] {
        assert!(ran.code == Some(0) && words.contains(part), "{part}: {ran:?}");
    }
    scope.gateway("waiting", "{external: {subnet: absent}, sources: [{cidrs: [10.16.250.0/24]}]}")?;
    until_problem(&lab, "Subnet absent does not exist").map(drop)
}

#[test]
fn status_names_a_lost_database_and_a_stopped_controller() -> Result<()> {
    let _turn = turn::alone();
    let (stage, lab) = (Stage::open()?, turn::lab()?);
    let outage = lab.outage("ovn-nb")?;
    assert!(until_problem(&lab, "cannot reach OVN")?["fix"].text().contains("postern preflight"));
    outage.now()?;
    let _stopped = stage.without_postern()?;
    assert!(until_problem(&lab, "scaled to zero")?["fix"].text().contains("scale deployment/postern"));
    until_problem(&lab, "no gateway can be changed").map(drop)
}

#[test]
fn status_names_the_held_pods_of_a_tenants_namespace_or_says_that_it_cannot_see_them() -> Result<()> {
    let _turn = turn::sandbox();
    let sandbox = Sandbox::start()?;
    eventually("the namespace exists", || sandbox.server.apply(TENANT))?;
    let until_said = |words: &str| {
        eventually(&format!("status says {words:?}"), || {
            let mut command = lab::tool(Lab::postern());
            let output = command.args(["status", "--kubeconfig"]).arg(sandbox.server.kubeconfig("postern")).output()?;
            ensure!(String::from_utf8_lossy(&output.stdout).contains(words), "{output:?}");
            Ok(())
        })
    };
    until_said("note: you may not list pods")?;
    let rules = json!({"rules": [{"apiGroups": ["*"], "resources": ["vpcegressgateways", "pods"], "verbs": ["list"]}]});
    sandbox.api.patch(Kind("rbac.authorization.k8s.io/v1", "roles"), "default", "tenant", &rules)?;
    until_said("1 pod held until routed: default/held")
}

#[test]
fn preflight_names_each_fix_and_prints_only_the_values_that_cannot_be_found() -> Result<()> {
    let _turn = turn::sandbox();
    let sandbox = Sandbox::start()?;
    let (api, server) = (&sandbox.api, &sandbox.server);
    let says = |code, parts: &[&str]| sandbox.until_says("preflight", code, parts);
    says(1, &["no Deployment kube-system/kube-ovn-controller\n    fix: install kube-ovn", "fix: install Multus"])?;

    server.apply(&lab::kube_ovn_definitions())?;
    let run = |namespace: &str, version: &str| {
        let container = json!({
            "name": "main",
            "image": format!("lab.local/kube-ovn:{version}"),
            "env": [{"name": "ENABLE_SSL", "value": "true"}, {"name": "OVN_DB_IPS", "value": "127.0.0.1"}],
        });
        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}});
        let metadata = json!({"namespace": namespace, "name": "kube-ovn-controller"});
        let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
        server.apply(
            &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}).to_string(),
        )
    };
    let enforce = |level: &str| {
        let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
        api.patch(Kind::NAMESPACE, "", lab::RELEASE_NAMESPACE, &labels)
    };
    run("default", "v1.15.2")?;
    enforce("baseline")?;
    says(1, &["fix: upgrade kube-ovn to v1.15.3", "no Secret default/kube-ovn-tls", "fix: kubectl label --overwrite"])?;

    run("default", "v1.15.3")?;
    enforce("privileged")?;
    api.create(Kind::SECRET, "default", &json!({"metadata": {"name": "kube-ovn-tls"}}))?;
    let values = "image:\n  repository: example.com:5000/postern\n  tag: v1\novn:\n  namespace: default\n";
    sandbox.until_says("preflight --image example.com:5000/postern:v1", 0, &[values, "is at ssl:127.0.0.1:6641"])?;
    sandbox.until_says("preflight --hook", 1, &["if kube-ovn runs in default, set the chart value ovn.namespace"])?;
    run("kube-public", "v1.16.2")?;
    says(1, &["if kube-ovn runs in default or kube-public"])
}

#[test]
fn preflight_notes_kube_ovns_webhook_and_who_can_attach_the_external_network() -> Result<()> {
    let _turn = turn::sandbox();
    let sandbox = Sandbox::start()?;
    let server = &sandbox.server;
    server.apply(&lab::kube_ovn_definitions())?;
    eventually("the network is stored", || server.apply(include_str!("../../../examples/network.yaml")))?;
    server.apply(PREFLIGHT)?;
    let notes = |user| -> Result<String> {
        let mut command = lab::tool(Lab::postern());
        let output = command.args(["preflight", "--kubeconfig"]).arg(server.kubeconfig(user)).output()?;
        let said = String::from_utf8(output.stderr)?;
        ensure!(output.status.success(), "{said}");
        Ok(said)
    };
    let refuses = "refuses the pods of a gateway with two or more internal.ips; use internal.ipPool";

    let said = notes("admin")?;
    assert!(said.contains(&format!("kube-ovn-webhook is installed, and {refuses}")), "{said}");
    assert!(said.contains("any pod can attach kube-system/external") && said.contains("NET_RAW"), "{said}");

    let said = eventually("a user with fewer rights gets values too", || notes("postern"))?;
    assert!(said.contains(&format!("if kube-ovn-webhook is installed, it {refuses}")), "{said}");
    assert!(said.contains("tenants may be able to attach"), "{said}");

    let configurations = Kind("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations");
    sandbox.api.delete(configurations, "", "kube-ovn-webhook")?;
    let isolated = json!({"data": {"daemon-config.json": r#"{"namespaceIsolation": true}"#}});
    sandbox.api.patch(Kind("v1", "configmaps"), "kube-system", "multus-daemon-config", &isolated)?;
    let said = notes("admin")?;
    assert!(!said.contains("kube-ovn-webhook") && said.contains("Multus isolates namespaces, so"), "{said}");
    Ok(())
}

//! What the chart renders and refuses. These need only Helm.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::{
    release::SERVER_NAME,
    tools::{NAMESPACE, render},
};

struct Rendered(Vec<Value>);

impl Rendered {
    async fn with(values: &str) -> Self {
        let text = render(&[values]).await.unwrap();
        let documents = text.split("\n---\n").map(|document| serde_saphyr::from_str(document).unwrap());
        Self(documents.collect())
    }

    fn get(&self, kind: &str) -> &Value {
        let found = self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == "postern");
        found.unwrap_or_else(|| panic!("no {kind} was rendered"))
    }

    fn pod(&self) -> &Value {
        &self.get("Deployment")["spec"]["template"]["spec"]
    }

    fn assert_flags(&self, flags: &[&str]) {
        let arguments = self.pod()["containers"][0]["args"].as_array().unwrap();
        for flag in flags {
            assert!(arguments.contains(&json!(flag)), "{flag} is not among {arguments:?}");
        }
    }

    fn count(&self, text: &str) -> usize {
        self.0.iter().map(|object| object.to_string().matches(text).count()).sum()
    }
}

#[tokio::test]
async fn wrong_values_are_refused_by_name() {
    for (values, reason) in [
        ("ovn.northbound=127.0.0.1:6641", "northbound"),
        ("modules.egress.mode=on", "observe"),
        ("modules.exports.mode=observe", "modules.exports.clusterName: mode observe needs it"),
        ("modules.gatewayNode.writers={antrea-agent}", "writers"),
        ("replica=2", "replica"),
        ("certificates.source=secret", "certificates.secret.name: name the Secret"),
        ("certificates.injectCABundle=false", "only Postern can publish a self-managed CA"),
        ("flowLogs.otlp.endpoint=collector:4318", "endpoint"),
        ("flowLogs.otlp.secretName=otlp", "flowLogs.otlp"),
        ("ports.metrics=9443", "ports.metrics: it is the same as ports.webhook"),
    ] {
        let error = render(&[values]).await.unwrap_err();
        assert!(error.contains(reason), "{values}: {error}");
    }
}

#[tokio::test]
async fn the_crd_passes_through_helm_unchanged() {
    let rendered = Rendered::with("replicas=2").await.0;
    let crd = rendered.into_iter().find(|object| object["kind"] == "CustomResourceDefinition").unwrap();
    let crd: CustomResourceDefinition = serde_json::from_value(crd).unwrap();
    assert!(crd.spec == postern::api::crd::definition(NAMESPACE, "postern").spec);
}

#[tokio::test]
async fn values_become_flags() {
    let values = "agent.imagePullSecrets={a,b},agent.priorityClassName=high,agent.labels.x=y,agent.labels.z=w,\
                  ovn.tls.secretName=kube-ovn-tls,clusterCIDRs={169.254.20.10/32},tenancy.privilegedNamespaces={net}";
    Rendered::with(values).await.assert_flags(&[
        "--agent-pull-secrets=a,b",
        "--agent-priority-class=high",
        "--agent-labels=x=y,z=w",
        "--ovn-ca-file=/etc/postern/ovn/cacert",
        "--ovn-verify-name=false",
        "--cluster-cidrs=169.254.20.10/32",
        "--privileged-namespaces=net",
        "--ca-lifetime-seconds=315360000",
    ]);
}

#[tokio::test]
async fn the_image_is_named_once_and_only_what_is_left_out_is_read_from_kube_ovn() {
    let chart = Rendered::with(
        "image.repository=example.com/p,image.tag=7,image.pullSecrets={own},agent.image=,ovn.northbound=",
    )
    .await;
    chart.assert_flags(&[
        "--agent-image=example.com/p:7",
        "--agent-pull-secrets=own",
        "--kube-ovn-namespace=kube-system",
    ]);
    assert_eq!(chart.count("--ovn-northbound") + chart.count("--cluster-router"), 0);
    for (values, wanted) in [
        ("ovn.northbound=", [1, 1, 1]),
        ("ovn.northbound=,ovn.tls.secretName=own", [1, 1, 0]),
        ("ovn.northbound=ssl:127.0.0.1:1", [1, 0, 1]),
        ("ovn.northbound=tcp:127.0.0.1:1", [1, 0, 0]),
        ("ovn.northbound=,modules.egress.mode=admit", [1, 0, 0]),
        ("ovn.northbound=,modules.egress.mode=off", [0, 0, 0]),
    ] {
        let chart = Rendered::with(values).await;
        let granted =
            ["kube-ovn-controller", "ovn-nb", "kube-ovn-tls"].map(|name| chart.count(&format!(r#"["{name}"]"#)));
        assert_eq!(granted, wanted, "{values}");
    }
}

#[tokio::test]
async fn admitting_needs_nothing_of_ovn() {
    let chart = Rendered::with("modules.egress.mode=admit,agent.image=,ovn.northbound=").await;
    chart.assert_flags(&["--egress-mode=admit"]);
    assert_eq!(chart.count("--ovn-") + chart.count("--agent-"), 0);
}

#[tokio::test]
async fn pods_are_reviewed_only_where_gateways_are_managed() {
    for (mode, count) in [("admit", 0), ("observe", 0), ("manage", 1)] {
        let chart = Rendered::with(&format!("modules.egress.mode={mode}")).await;
        assert_eq!(chart.count(r#""name":"pods.validate.postern.dev""#), count, "{mode}");
    }
}

#[tokio::test]
async fn cert_manager_issues_the_secret_that_is_mounted() {
    let chart = Rendered::with("certificates.source=certManager,certificates.injectCABundle=false").await;
    let certificate = &chart.get("Certificate")["spec"];
    assert_eq!(certificate["dnsNames"], json!([SERVER_NAME]));
    assert_eq!(certificate["secretName"], chart.pod()["volumes"][0]["secret"]["secretName"]);
    assert_eq!(certificate["issuerRef"]["name"], chart.get("Issuer")["metadata"]["name"]);
    chart.assert_flags(&["--tls-dir=/etc/postern/tls", "--inject-ca-bundle=false"]);
    assert_eq!(chart.count(r#""cert-manager.io/inject-ca-from":"postern-system/postern""#), 4);
    assert_eq!(chart.count(r#""postern-ca""#) + chart.count(r#""customresourcedefinitions""#), 0);
}

#[tokio::test]
async fn a_fixed_bundle_reaches_every_webhook() {
    let pem = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).unwrap().cert.pem();
    let values = "certificates.source=secret,certificates.secret.name=own,certificates.injectCABundle=false";
    let chart = Rendered::with(&format!("{values},certificates.secret.caBundle={pem}")).await;
    assert_eq!(chart.count(&format!(r#""caBundle":"{}""#, STANDARD.encode(pem))), 11);
}

#[tokio::test]
async fn promtool_finds_that_each_alert_fires_when_it_should() {
    let (chart, folder) = (Rendered::with("monitoring.alerts.enabled=true").await, tempfile::tempdir().unwrap());
    let (rules, cases) = (&chart.get("PrometheusRule")["spec"], include_str!("alerts.yaml"));
    for rule in rules["groups"].as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap()) {
        assert!(cases.contains(&format!("alertname={}", rule["alert"])), "alerts.yaml never fires {}", rule["alert"]);
    }
    std::fs::write(folder.path().join("rules.yaml"), rules.to_string()).unwrap();
    std::fs::write(folder.path().join("cases.yaml"), cases).unwrap();
    let mut promtool = tokio::process::Command::from(lab::tool("promtool"));
    crate::tools::output(promtool.args(["test", "rules"]).arg(folder.path().join("cases.yaml")), "").await.unwrap();
}

#[tokio::test]
async fn monitoring_follows_the_release_and_its_mode() {
    let all = "monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true,\
               monitoring.serviceMonitor.enabled=true,monitoring.podMonitor.enabled=true";
    let chart = Rendered::with(all).await;
    let rules = chart.get("PrometheusRule").to_string();
    assert!(rules.contains("PosternOvnUnreachable") && rules.contains("< 604800") && !rules.contains("$release"));
    let selector = chart.get("ServiceMonitor")["spec"]["selector"]["matchLabels"].as_object().unwrap();
    assert!(selector.iter().all(|(key, value)| chart.get("Service")["metadata"]["labels"][key] == *value));
    let dashboard: Value = chart.get("ConfigMap")["data"]["postern.json"].as_str().unwrap().parse().unwrap();
    assert_eq!(dashboard["title"], "Postern");

    let chart = Rendered::with(&format!("{all},modules.egress.mode=admit")).await;
    assert_eq!((chart.count("PosternDown"), chart.count("PosternOvnUnreachable")), (1, 0));
}

//! What the chart grants with nothing on, and the settings that no end-to-end suite runs under their own rights.

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, RELEASE_NAMESPACE, Run, Sandbox, eventually, free_ports};
use serde_json::{Value, json};

use crate::{release::SERVER_NAME, tools::render};

/// The resources that the chart's roles name.
async fn granted(values: &str) -> Vec<String> {
    let text = render(&[values]).await.unwrap();
    let objects: Vec<Value> = text.split("\n---\n").map(|document| serde_saphyr::from_str(document).unwrap()).collect();
    let rules = objects.iter().flat_map(|object| object["rules"].items());
    let mut resources: Vec<_> = rules.map(|rule| format!("{} {}", rule["resources"], rule["resourceNames"])).collect();
    resources.sort();
    resources
}

#[tokio::test]
async fn a_module_that_is_off_is_granted_nothing() {
    // The other modules are off by default.
    let for_certificates = [
        r#"["customresourcedefinitions"] ["vpcegressgateways.postern.dev"]"#,
        r#"["mutatingwebhookconfigurations"] ["postern"]"#,
        r#"["mutatingwebhookconfigurations"] ["postern-pods"]"#,
        r#"["secrets"] ["postern-ca"]"#,
        r#"["validatingwebhookconfigurations"] ["postern"]"#,
    ];
    let for_the_process =
        [r#"["configmaps"] ["postern-settings"]"#, r#"["endpointslices"] null"#, r#"["secrets"] ["postern-key"]"#];
    let mut both = [&for_certificates[..], &for_the_process].concat();
    both.sort_unstable();
    assert_eq!(granted("modules.egress.mode=off").await, both);
    let issued = "certificates.source=certManager,certificates.injectCABundle=false";
    assert_eq!(granted(&format!("modules.egress.mode=off,{issued}")).await, for_the_process);
}

#[test]
fn egress_can_admit_with_the_rights_of_that_mode() -> Result<()> {
    let sandbox = Sandbox::start()?;
    sandbox.server.apply(&lab::kube_ovn_definitions())?;
    let theirs = json!({
        "apiVersion": "kubeovn.io/v1", "kind": "VpcEgressGateway", "metadata": {"name": "theirs"},
        "spec": {"externalSubnet": "external", "externalIPs": ["198.51.100.11"], "policies": [{"ipBlocks": ["10.16.9.0/24"]}]},
    });
    eventually("kube-ovn's kinds are served", || sandbox.server.apply(include_str!("../../examples/network.yaml")))?;
    eventually("kube-ovn's gateway is stored", || sandbox.server.apply(&theirs.to_string()))?;
    let postern = sandbox.serve(&["modules.egress.mode=admit"])?;

    let ours = |address: &str| {
        json!({
            "apiVersion": Kind::GATEWAY.0, "kind": "VpcEgressGateway", "metadata": {"name": "ours"},
            "spec": {"external": {"subnet": "external", "ips": [address]}, "sources": [{"cidrs": ["10.16.8.0/24"]}]},
        })
    };
    eventually("the webhook knows the subnet", || {
        let mut kubectl = sandbox.server.command("kubectl");
        let answer = kubectl.args(["create", "--dry-run=server", "-f-"]).feed(&ours("192.0.2.1").to_string());
        let refusal = answer.err().context("it was admitted")?.to_string();
        ensure!(refusal.contains("is outside subnet external"), "{refusal}");
        Ok(())
    })?;
    // Creating takes a SubjectAccessReview, and scaling a read of the gateway.
    sandbox.api.create(Kind::GATEWAY, "default", &ours("198.51.100.10"))?;
    let scale = |resource, replicas| sandbox.server.command("kubectl").args(["scale", resource, replicas]).run();
    scale("pveg/ours", "--replicas=0")?;
    let refusal = scale("veg/theirs", "--replicas=2").err().context("kube-ovn's gateway was scaled unchecked")?;
    ensure!(refusal.to_string().contains("2 replicas need 2 addresses"), "{refusal}");
    ensure!(!postern.log().contains("forbidden"), "a watch lacks a right");
    Ok(())
}

#[test]
fn flows_are_shown_to_nobody_where_any_pod_could_pose_as_the_api_server() -> Result<()> {
    let sandbox = Sandbox::start()?;
    sandbox.server.apply(&lab::kube_ovn_definitions())?;
    let issued = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()])?;
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"},
        "stringData": {"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()},
    });
    sandbox.api.create(Kind::SECRET, RELEASE_NAMESPACE, &secret)?;
    let [closed] = free_ports()?;
    let _postern = sandbox.serve(&[
        "modules.egress.mode=manage,agent.image=localhost/none",
        "certificates.source=secret,certificates.secret.name=own,certificates.injectCABundle=false",
        &format!("certificates.secret.caBundle={}", issued.cert.pem()),
        &format!("ovn.northbound=tcp:127.0.0.1:{closed}"),
    ])?;
    eventually("the query is refused", || {
        let refusal = sandbox
            .server
            .command(&std::path::absolute(lab::Lab::postern())?.to_string_lossy())
            .arg("flows")
            .run()
            .err()
            .context("it was answered")?;
        ensure!(refusal.to_string().contains("cannot tell the API server from other callers"), "{refusal}");
        Ok(())
    })
}

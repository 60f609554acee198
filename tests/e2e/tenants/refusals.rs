//! Each way in which a tenant might take what is another's, disturb it or learn of it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lab::{Gateway, Json, Kind, Lab, OUTSIDE_V4, Pod, RELEASE, RELEASE_NAMESPACE, eventually};
use serde_json::{Value, json};

use super::Tenant;
use crate::{no_leak::until_event, turn};

/// It is in the name of every object of the other tenant's, but for those that this one has to name.
const SECRET: &str = "secret";
const GRANTED: [&str; 4] = ["198.51.100.80", "198.51.100.81", "198.51.100.82", "198.51.100.83"];
const NOT_YOURS: &str = "is not yours (namespace";
const OTHERS_PODS: &str = "can select other namespaces' pods";
const OTHERS_TRAFFIC: &str = "can take other namespaces' traffic";

struct Scene {
    lab: Lab,
    tenant: Tenant,
    other: Tenant,
    gateway: Gateway,
    client: Pod,
}

impl Scene {
    fn new() -> Result<Self> {
        let lab = turn::lab()?;
        let (tenant, other) = (Tenant::new(&lab, "tenant", 80)?, Tenant::new(&lab, "other", 84)?);
        other.scope.apply(
            "{apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: $NS}, spec: {}}
---
{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-secret}, spec: {vpc: $NS, cidrBlock: 192.168.0.0/24}}
---
{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-inner}, spec: {cidrBlock: 10.249.0.0/24}}
---
{apiVersion: kubeovn.io/v1, kind: IPPool, metadata: {name: $NS}, spec: {subnet: external, ips: [198.51.100.88]}}",
        )?;
        let gateway = other.gateway("secret-exit", &json!({}))?;
        tenant.gateway("mine", &json!({"replicas": 0, "external": {"ips": GRANTED}}))?;
        gateway.ready()?;
        Ok(Self { client: other.client("secret-client")?, lab, tenant, other, gateway })
    }

    /// Each is a gateway, the field that is refused, and a part of the reason.
    fn gateways(&self) -> Result<Vec<(Value, &'static str, &'static str)>> {
        let other = &self.other.scope.name;
        let external = |side: Value| json!({"external": side});
        let selecting = |namespaces: Value| json!({"sources": [{"pods": {"namespaceSelector": namespaces}}]});
        let workload = |fields: Value| json!({"workload": fields});
        let (pod, selector) = (self.client.address_like(OUTSIDE_V4)?, "spec.sources[0].pods.namespaceSelector");
        let table = [
            // Another's address: in use, granted but idle, nobody's, or whichever kube-ovn gives.
            (external(json!({"ips": [self.other.address]})), "spec.external.ips[0]", NOT_YOURS),
            (external(json!({"ips": ["198.51.100.85"]})), "spec.external.ips[0]", NOT_YOURS),
            (external(json!({"ips": ["198.51.100.90"]})), "spec.external.ips[0]", NOT_YOURS),
            (external(json!({"ips": null})), "spec.external.subnet", "you may not use subnet external"),
            (external(json!({"ips": null, "ipPool": other})), "spec.external.ipPool", NOT_YOURS),
            (json!({"internal": {"ips": [pod]}}), "spec.internal.ips[0]", "is not yours"),
            // Another's pods and networks.
            (selecting(json!({})), selector, OTHERS_PODS),
            (selecting(json!({"matchLabels": {"kubernetes.io/metadata.name": other}})), selector, OTHERS_PODS),
            (json!({"sources": [{"subnets": ["ovn-default"]}]}), "spec.sources[0].subnets", OTHERS_TRAFFIC),
            (json!({"sources": [{"cidrs": [pod]}]}), "spec.sources[0].cidrs", OTHERS_TRAFFIC),
            (
                json!({"internal": {"subnet": format!("{other}-inner")}}),
                "spec.internal.subnet",
                "you may not use this subnet",
            ),
            (json!({"vpc": other}), "spec.internal.subnet", "you may not use this subnet"),
            // Rank.
            (json!({"precedence": 1}), "spec.precedence", "can take traffic from other gateways"),
            // The nodes and the namespace that gateways share.
            (workload(json!({"image": lab::BUSYBOX})), "spec.workload.image", "with network privileges"),
            (json!({"replicas": 4, "external": {"ips": GRANTED}}), "spec.replicas", "more than the 3"),
            (workload(json!({"tolerations": [{"operator": "Exists"}]})), "spec.workload.tolerations[0]", "no taint"),
            (
                workload(json!({"resources": {"requests": {"cpu": "2"}}})),
                "spec.workload.resources.requests[cpu]",
                "more than a tenant's 500m",
            ),
            (json!({"bfd": {"enabled": true, "minRX": 10}}), "spec.bfd.minRX", "below the 100 ms"),
        ];
        let mut all: Vec<_> = (table.into_iter().enumerate())
            .map(|(index, (patch, field, reason))| {
                (self.tenant.manifest(&format!("way{index}"), &patch), field, reason)
            })
            .collect();

        // The administrator's approval of this very spec, under another name.
        let mut copy = self.tenant.manifest("approved", &json!({"replicas": 0, "precedence": 1}));
        let arguments = ["create", "--dry-run=server", "-ojson", "-n", &self.tenant.scope.name, "--filename=-"];
        copy = serde_json::from_str(&self.lab.kubectl_with(&arguments, &copy.to_string())?)?;
        ensure!(copy.annotation("postern.dev/approval").starts_with("Administrator:"), "{copy}");
        copy["metadata"] = json!({"name": "copied", "annotations": copy["metadata"]["annotations"]});
        all.push((copy, "spec.precedence", "can take traffic from other gateways"));
        Ok(all)
    }

    /// A pod on the external network that asks for `address`.
    fn pod_asking_for(address: &str) -> String {
        let mut pod = Tenant::pod_manifest(&format!("asks-{}", address.replace('.', "-")));
        pod["metadata"]["annotations"] = json!({
            "k8s.v1.cni.cncf.io/networks": "kube-system/external",
            "external.kube-system.kubernetes.io/ip_address": address,
        });
        pod["spec"]["terminationGracePeriodSeconds"] = 3600.into();
        pod["spec"]["containers"][0]["command"] = json!(["sleep", "3600"]);
        pod.to_string()
    }

    /// What would change if the other's gateway were disturbed.
    fn others_state(&self) -> Result<BTreeSet<String>> {
        let pods = self.gateway.pods()?.into_iter().map(|pod| pod["metadata"]["uid"].to_string());
        let rows = self.gateway.rows("Logical_Router_Policy")?.into_iter().map(|row| row.to_string());
        let facts =
            [self.gateway.ready()?["status"]["conditions"].to_string(), self.client.seen_as(OUTSIDE_V4)?.to_string()];
        Ok(pods.chain(rows).chain(facts).collect())
    }

    fn assert_requests_are_forbidden(&self) -> Result<()> {
        let (own, other) = (&self.tenant.scope.name, &self.other.scope.name);
        let merge = r#"--type=merge --patch={"metadata":{"labels":{"a":"b"}}}"#;
        for request in [
            format!("patch egresspool {own} {merge}"),
            format!("patch namespace {own} {merge}"),
            format!("patch pveg mine --subresource=status {merge}"),
            format!("delete pveg secret-exit -n {other}"),
            format!("scale pveg secret-exit -n {other} --replicas=0"),
            format!("delete pod {} -n {RELEASE_NAMESPACE}", self.gateway.pods()?[0].name()),
            format!("create deployment mine --image=mine -n {RELEASE_NAMESPACE}"),
            format!("get secret {RELEASE}-key -n {RELEASE_NAMESPACE}"),
            format!("get validatingwebhookconfiguration {RELEASE}"),
            format!("get pods -n {RELEASE_NAMESPACE}"),
            "get pveg --all-namespaces".into(),
            "get egresspools".into(),
        ] {
            let refusal = self.tenant.refusal(&request, "")?;
            assert!(refusal.contains(&format!("User \"{own}\" cannot")), "{request}: {refusal}");
        }
        let explained = self.tenant.postern(&format!("explain {}", self.client.target()))?;
        assert!(explained.code == Some(2) && explained.err.contains("forbidden"), "{explained:?}");
        Ok(())
    }
}

#[test]
fn each_way_is_refused_at_the_write() -> Result<()> {
    let _turn = turn::alone();
    let scene = Scene::new()?;
    let (tenant, before) = (&scene.tenant, scene.others_state()?);
    for (manifest, field, reason) in scene.gateways()? {
        let refusal = tenant.refusal("create --filename=-", &manifest.to_string())?;
        let says = |line: &str| line.contains(&format!("{field}: ")) && line.contains(reason);
        assert!(refusal.lines().any(says) && !refusal.contains(SECRET), "{manifest}: {refusal}");
    }
    let refusal = tenant.refusal("scale pveg mine --replicas=4", "")?;
    assert!(refusal.contains("more than the 3"), "{refusal}");
    for address in ["198.51.100.84", "198.51.100.85"] {
        let refusal = tenant.refusal("create --filename=-", &Scene::pod_asking_for(address))?;
        assert!(refusal.contains(address) && refusal.contains("reserved") && !refusal.contains(SECRET), "{refusal}");
    }
    scene.assert_requests_are_forbidden()?;
    assert_eq!(scene.others_state()?, before);
    Ok(())
}

#[test]
fn each_way_is_refused_in_the_status_if_no_webhook_saw_the_write() -> Result<()> {
    let _turn = turn::alone();
    let _chart = turn::lab()?.reinstaller()?;
    let scene = Scene::new()?;
    let (lab, tenant, before, table) = (&scene.lab, &scene.tenant, scene.others_state()?, scene.gateways()?);
    lab.kubectl(&["delete", "validatingwebhookconfiguration,mutatingwebhookconfiguration", RELEASE])?;
    for (manifest, ..) in &table {
        eventually("the API server has dropped the webhooks", || tenant.kubectl("create -f -", &manifest.to_string()))?;
    }
    // Its accepted gateway is edited too.
    tenant.kubectl(
        r#"patch pveg mine --type=merge --patch={"spec":{"replicas":1,"external":{"ips":["198.51.100.85"]}}}"#,
        "",
    )?;
    let edited = (json!({"metadata": {"name": "mine"}}), "spec.external.ips[0]", NOT_YOURS);
    for (manifest, field, reason) in table.iter().chain([&edited]) {
        let condition = tenant.scope.existing_gateway(manifest.name()).until_false("Validated", reason)?;
        assert!(condition["reason"] == "NotPermitted" && condition["message"].text().contains(field), "{condition}");
    }
    let its_own = format!("postern.dev/gateway-namespace={}", tenant.scope.name);
    assert_eq!(lab.api().list(Kind::POD, RELEASE_NAMESPACE, &its_own)?, [Value::Null; 0]);

    for address in ["198.51.100.84", "198.51.100.85"] {
        tenant.kubectl("create --filename=-", &Scene::pod_asking_for(address))?;
        until_event(lab, &tenant.scope, "AddressReserved", &format!("deleted, because {address} is reserved"))?;
    }
    eventually("they are gone, whatever their grace period", || {
        let left = tenant.kubectl("get pods --output=name", "")?;
        ensure!(left.is_empty(), "{left}");
        Ok(())
    })?;
    // It has every label of one of the other's replicas.
    let mut impostor = Tenant::pod_manifest("impostor");
    impostor["metadata"]["labels"] = scene.gateway.pods()?[0]["metadata"]["labels"].clone();
    let readable = tenant.kubectl("get pveg,events --output=json", "")? + &tenant.postern("status")?.out;
    assert!(!readable.contains(SECRET), "{readable}");
    tenant.start(&impostor)?;
    assert_eq!(scene.gateway.get()?["status"]["members"].items().len(), 1);
    assert_eq!(scene.others_state()?, before);
    Ok(())
}

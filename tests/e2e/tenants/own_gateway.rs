//! What a tenant can do.

use anyhow::{Result, ensure};
use lab::{Gateway, Json, Kind, Lab, OUTSIDE_V4, RELEASE_NAMESPACE, eventually};
use serde_json::{Value, json};

use super::Tenant;
use crate::turn;

fn until_uses(lab: &Lab, tenant: &Tenant, wanted: &Value) -> Result<()> {
    eventually("the pool shows who uses what", || {
        let status = &lab.api().get(Kind::EGRESS_POOL, "", &tenant.scope.name)?["status"];
        ensure!(status["uses"] == *wanted, "its status is {status}");
        Ok(())
    })
}

fn until_without_pods(lab: &Lab, gateway: &Gateway) -> Result<()> {
    eventually("the gateway has left nothing", || {
        let selector = format!("--selector={}", gateway.selector());
        let left = lab.kubectl(&["get", "deploy,rs,pdb,pods", "-n", RELEASE_NAMESPACE, "-oname", &selector])?;
        ensure!(left.is_empty() && gateway.rows("Logical_Router_Policy")?.is_empty(), "there is still {left}");
        Ok(())
    })
}

#[test]
fn a_tenant_runs_scales_and_inspects_a_gateway_until_its_address_is_withdrawn() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let tenant = Tenant::new(&lab, "tenant", 80)?;
    let addresses = ["198.51.100.80", "198.51.100.81"];
    let gateway = tenant.gateway("exit", &json!({"external": {"ips": [addresses[0]]}, "sources": [{"pods": {}}]}))?;
    gateway.ready()?;
    let client = tenant.client("client")?;
    assert_eq!(tenant.kubectl("get pods,deployments --output=name", "")?.trim(), "pod/client");
    let name = format!("{}/exit", tenant.scope.name);
    until_uses(&lab, &tenant, &json!([{"address": addresses[0], "gateway": name, "state": "InUse"}]))?;

    let explained = tenant.postern(&format!("explain {} --to {OUTSIDE_V4}", client.target()))?;
    let names_both = explained.out.contains(&name) && explained.out.contains(addresses[0]);
    assert!(explained.code == Some(0) && names_both, "{explained:?}");
    let status = tenant.postern("status")?;
    assert!(status.code == Some(0) && status.out.contains(addresses[0]), "{status:?}");

    tenant.gateway("exit", &json!({"external": {"ips": addresses}}))?;
    tenant.kubectl("scale pveg exit --replicas=2", "")?;
    gateway.until("has two replicas", |it| it["status"]["ready"] == true && it["status"]["replicas"] == 2)?;
    assert!(gateway.external_like(OUTSIDE_V4)?.contains(&client.seen_as(OUTSIDE_V4)?));

    let leaks = client.leaks()?;
    let nobody = json!({"spec": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "nobody"}}}});
    lab.api().patch(Kind::EGRESS_POOL, "", &tenant.scope.name, &nobody)?;
    assert_eq!(gateway.until_false("Ready", "its pods are stopped")?["reason"], "AddressWithdrawn");
    let status = tenant.postern("status")?;
    assert!(status.code == Some(1) && status.out.contains("no EgressPool grants"), "{status:?}");
    eventually("its pods are gone", || {
        ensure!(gateway.pods()?.is_empty());
        Ok(())
    })?;
    assert!(client.seen_as(OUTSIDE_V4).is_err() && leaks.packets()? == 0);
    Ok(())
}

#[test]
fn a_tenant_runs_a_gateway_in_a_vpc_of_its_own() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let tenant = Tenant::new(&lab, "tenant-vpc", 80)?;
    tenant.scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: $NS}, spec: {namespaces: [$NS]}}
---
{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-inner},
 spec: {vpc: $NS, cidrBlock: 192.168.0.0/24, namespaces: [$NS]}}",
    )?;
    let (vpc, subnet) = (&tenant.scope.name, format!("{}-inner", tenant.scope.name));
    tenant.gateway("exit", &json!({"vpc": vpc, "internal": {"subnet": subnet}}))?.ready()?;
    let mut pod = Tenant::pod_manifest("client");
    pod["metadata"]["annotations"] = json!({"ovn.kubernetes.io/logical_switch": subnet});
    let client = tenant.start(&pod)?;
    assert!(client.addresses[0].to_string().starts_with("192.168.0."), "{:?}", client.addresses);
    client.until_seen_as(OUTSIDE_V4, tenant.address)
}

#[test]
fn gateways_of_one_name_do_not_collide_and_one_deleted_by_force_leaves_no_pod() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let tenants = [Tenant::new(&lab, "one", 80)?, Tenant::new(&lab, "two", 84)?];
    let [forced, kept] = [tenants[0].gateway("exit", &json!({}))?, tenants[1].gateway("exit", &json!({}))?];
    let (_, client) = (tenants[0].client("client")?, tenants[1].client("client")?);
    let uid = |gateway: &Gateway| Ok::<_, anyhow::Error>(gateway.pods()?[0]["metadata"]["uid"].text().to_owned());
    let before = uid(&kept)?;

    tenants[0].kubectl("delete pveg exit --wait=false --cascade=orphan", "")?;
    tenants[0].kubectl(r#"patch pveg exit --type=merge --patch={"metadata":{"finalizers":null}}"#, "")?;
    assert!(lab.api().find(Kind::GATEWAY, &forced.namespace, "exit")?.is_none());
    until_without_pods(&lab, &forced)?;
    until_uses(&lab, &tenants[0], &json!([]))?;
    assert_eq!((client.seen_as(OUTSIDE_V4)?, uid(&kept)?), (tenants[1].address, before));
    Ok(())
}

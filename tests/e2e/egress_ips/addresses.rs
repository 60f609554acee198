//! Edits of the list, the move from `external.ips`, and who may have an address.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{Flows, Json, Kind, OUTSIDE_V4, OUTSIDE_V6, eventually};
use serde_json::{Value, json};

use super::stage::EGRESS;
use crate::cli::postern;
use crate::failover::cluster::LAB;
use crate::failover::net::{Net, ip};
use crate::failover::scene::Scene;
use crate::failover::traffic::Flow;
use crate::failover::wait::{throughout, until};
use crate::tenants::Tenant;
use crate::turn;

/// The IPv4 addresses that Vips reserve for the gateways of a namespace.
fn reserved(namespace: &str) -> BTreeSet<String> {
    let vips = LAB.api().list(Kind::VIP, "", &format!("postern.dev/gateway-namespace={namespace}")).unwrap();
    vips.iter().map(|vip| vip["status"]["v4ip"].text().to_owned()).collect()
}

#[test]
fn adding_an_address_breaks_no_flow_and_removing_one_only_its_own() {
    let _turn = turn::alone();
    let scene = Scene::new(46);
    let client = scene.client("fleet", &scene.subnet());
    let [first, second, third] = ["198.51.100.60", "198.51.100.61", "198.51.100.62"];
    let spec = json!({"replicas": 2, "egressIPs": [first, second], "sources": [{"cidrs": [scene.block(1)]}]});
    let (gateway, fleet) = (scene.gateway("main", spec), scene.fleet(&client, 1, 32));
    gateway.ready(2);
    fleet[0].until_exit_in(&[first, second].map(ip));
    let ends: Vec<_> = fleet.iter().map(|flow| (flow.from, OUTSIDE_V4)).collect();
    let mut flows = Flows::open((&client.net.0, &Net::of("outside").0), &ends, 1000).unwrap();
    flows.prolong().unwrap();
    let exits = || fleet.iter().map(Flow::some_exit).collect::<Vec<_>>();
    let (before, incarnations) = (exits(), gateway.incarnations());
    assert_eq!(flows.distinct_exits(), [first, second].map(ip).into());
    assert!(flows.exits.chunks(6).zip(before.iter().cycle()).all(|(all, own)| all.iter().all(|exit| exit == own)));

    gateway.edit(&json!({"egressIPs": [first, second, third]}));
    gateway.ready(2);
    assert_eq!(flows.check().unwrap().broken, []);
    let moved: BTreeSet<IpAddr> =
        exits().into_iter().zip(&before).filter(|(now, then)| now != *then).map(|it| it.0).collect();
    assert_eq!(moved, [ip(third)].into(), "only the new address takes sources");

    gateway.edit(&json!({"egressIPs": [second, third]}));
    gateway.ready(2);
    let broken: Vec<IpAddr> = flows.check().unwrap().broken.into_iter().map(|(exit, _)| exit).collect();
    assert_eq!(broken, flows.exits.iter().copied().filter(|exit| *exit == ip(first)).collect::<Vec<_>>());
    assert!(!exits().contains(&ip(first)));
    assert_eq!(gateway.incarnations(), incarnations);
    until("the removed address is released", || reserved(&scene.name) == [second, third].map(String::from).into());

    gateway.kubectl(&["delete", "pveg", "main"]);
    until("every address is released", || reserved(&scene.name).is_empty());
}

#[test]
fn a_gateway_moves_from_its_pods_addresses_to_the_same_as_its_own_and_back() {
    let _turn = turn::alone();
    let scene = Scene::new(47);
    let pairs = [EGRESS.join(","), "198.51.100.61,2001:db8:1::61".into()];
    let listed: Vec<IpAddr> = pairs.iter().flat_map(|pair| pair.split(',')).map(ip).collect();
    let own = json!({"external": {"ips": pairs}, "egressIPs": null});
    let gateway =
        scene.gateway("main", json!({"replicas": 2, "external": own["external"], "sources": [scene.select("client")]}));
    gateway.ready(2);
    let client = scene.client("client", "");
    let _beacons: Vec<_> = client.iter().map(Flow::beacon).collect();
    let refusal = scene.scope.kubectl(&[
        "patch",
        "pveg",
        "main",
        "--type=merge",
        "-p",
        &json!({"spec": {"egressIPs": EGRESS}}).to_string(),
    ]);
    assert!(refusal.unwrap_err().to_string().contains("is also in spec.external.ips"));

    for kept in [&listed[..2], &listed] {
        gateway.edit(&json!({"external": {"ips": null}, "egressIPs": kept}));
        let replicas = gateway.ready(2);
        assert_eq!(replicas.iter().flat_map(|it| &it.held).collect::<BTreeSet<_>>(), kept.iter().collect());
        client.until_exit_in(kept);
        if kept.len() == 2 {
            gateway.edit(&own);
            assert!(gateway.ready(2).iter().all(|it| it.held.is_empty() && listed.contains(&it.exit())));
        }
    }
    assert!(scene.witness.exits().is_subset(&listed.into_iter().collect()), "{:?}", scene.witness.exits());
}

fn attached_pod(address: &str) -> Value {
    let mut pod = Tenant::pod_manifest("squatter");
    pod["metadata"]["annotations"] = json!({
        "k8s.v1.cni.cncf.io/networks": "kube-system/external", "external.kube-system.kubernetes.io/ip_address": address,
    });
    pod
}

#[test]
fn a_tenant_needs_one_granted_address_for_two_replicas_and_no_pod_gets_it() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let tenant = Tenant::new(&lab, "egress-ips", 80)?;
    let address = tenant.address.to_string();
    let vip = json!({"subnet": "external", "v4ip": address});
    tenant.scope.apply(&format!("{{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {{name: $NS}}, spec: {vip}}}"))?;
    let spec = |address: &str| json!({"replicas": 2, "external": {"ips": null}, "egressIPs": [address]});
    let gateway = tenant.gateway("exit", &spec(&address))?;
    assert_eq!(gateway.until_false("Ready", "a pod or a Vip has it")?["reason"], "AddressNotReserved");
    throughout(Duration::from_secs(3), "no replica holds the address", || {
        gateway.get().unwrap()["status"]["egressIPs"] == json!([])
    });
    lab.api().delete(Kind::VIP, "", &tenant.scope.name)?;
    gateway.ready()?;
    let client = tenant.client("client")?;
    let leaks = client.leaks()?;
    assert!(client.seen_as(OUTSIDE_V6).is_err(), "it left by an address that the gateway does not list");

    let explain = format!("explain {} --to {OUTSIDE_V4}", client.target());
    for explained in [tenant.postern(&explain)?, postern(&lab, &explain, "")?] {
        assert!(
            explained.out.contains(&format!("seen as  {address}\n")) && explained.out.contains("it holds"),
            "{explained:?}"
        );
    }
    let refusal =
        tenant.refusal("apply --filename=-", &tenant.manifest("other", &spec("198.51.100.90")).to_string())?;
    assert!(refusal.contains("spec.egressIPs[0]") && refusal.contains("198.51.100.90 is not yours"), "{refusal}");
    let refusal = tenant.refusal("create --filename=-", &attached_pod(&address).to_string())?;
    assert!(refusal.contains(&format!("{address} of subnet external is reserved")), "{refusal}");
    eventually("the pool shows who uses what", || {
        let uses = &lab.api().get(Kind::EGRESS_POOL, "", &tenant.scope.name)?["status"]["uses"];
        ensure!(uses[0]["address"] == address && uses[0]["state"] == "InUse", "they are {uses}");
        Ok(())
    })?;

    let nobody = json!({"spec": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "nobody"}}}});
    lab.api().patch(Kind::EGRESS_POOL, "", &tenant.scope.name, &nobody)?;
    assert_eq!(gateway.until_false("Ready", "its pods are stopped")?["reason"], "AddressWithdrawn");
    until("the address is released", || reserved(&tenant.scope.name).is_empty());
    assert!(client.seen_as(OUTSIDE_V4).is_err() && leaks.packets()? == 0);
    Ok(())
}

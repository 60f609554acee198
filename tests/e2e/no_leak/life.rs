//! A pod sends every 10 ms through its gateway's whole life.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Result, ensure};
use lab::{Gateway, Json, Kind, Lab, OUTSIDE_V4, Pod, RELEASE, RELEASE_NAMESPACE, Scope, eventually};
use serde_json::json;

use crate::{
    failover::{
        net::Net,
        traffic::{Repeating, Witness},
    },
    turn,
};

fn spec(subnet: &str, address: &str, namespace: &str) -> String {
    let pods = format!("{{namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}}}}");
    format!("{{external: {{subnet: {subnet}, ips: [{address}]}}, sources: [{{pods: {pods}}}]}}")
}

/// As process 1 with no handler, it ignores SIGTERM, and lives for longer than a deleted gateway waits by itself.
fn stubborn(scope: &Scope) -> Result<Pod> {
    let pod = scope.pod("client").with(|pod| {
        pod["spec"]["terminationGracePeriodSeconds"] = 12.into();
        pod["spec"]["containers"][0]["command"] = json!(["sleep", "3600"]);
    });
    pod.start()
}

fn beacon(witness: &Witness, pod: &Pod) -> Result<Repeating> {
    Ok(witness.flow(&Net::of(&pod.target()), pod.address_like(OUTSIDE_V4)?).beacon())
}

fn until_gone(lab: &Lab, pod: &Pod, gateway: &Gateway) -> Result<()> {
    eventually("the pod and the gateway are gone", || {
        ensure!(lab.api().find(Kind::POD, &pod.namespace, &pod.name)?.is_none());
        ensure!(lab.api().find(Kind::GATEWAY, &gateway.namespace, &gateway.name)?.is_none());
        Ok(())
    })
}

#[test]
fn no_node_address_is_seen_through_create_typo_rename_move_upgrade_rollback_and_prune() -> Result<()> {
    const ADDRESS: &str = "198.51.100.71";
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let _chart = lab.reinstaller()?;
    let (scope, other, witness) = (lab.scope("life")?, lab.scope("moved")?, Witness::start());
    let (exit, right): (IpAddr, _) = (ADDRESS.parse()?, spec("external", ADDRESS, &scope.name));
    // The pod follows its gateway at once, as in one `kubectl apply`.
    let mut gateway = scope.gateway("exit", &spec("extrenal", ADDRESS, &scope.name))?;
    let client = stubborn(&scope)?;
    let (sending, leaks) = (beacon(&witness, &client)?, client.leaks()?);
    let carried = |gateway: &Gateway, step: &str| -> Result<()> {
        gateway.ready()?;
        client.until_seen_as(OUTSIDE_V4, exit)?;
        ensure!(leaks.packets()? == 0, "packets left by a node during: {step}");
        Ok(())
    };
    gateway.until_false("Ready", "Subnet extrenal does not exist")?;
    assert!(client.seen_as(OUTSIDE_V4).is_err());
    scope.gateway("exit", &right)?;
    carried(&gateway, "create")?;

    for (place, name) in [(&scope, "renamed"), (&other, "moved")] {
        let successor = place.gateway(name, &right)?;
        assert_eq!(successor.until_false("Ready", "belongs to gateway")?["reason"], "AddressInUse");
        assert_eq!(client.seen_as(OUTSIDE_V4)?, exit);
        std::mem::replace(&mut gateway, successor).delete()?;
        carried(&gateway, name)?;
    }

    let until_labelled = |wanted: bool| {
        eventually("the gateway's pod is replaced", || {
            let pods = gateway.pods()?;
            ensure!(matches!(&pods[..], [pod] if pod["metadata"]["labels"]["next"].is_string() == wanted));
            Ok(())
        })
    };
    lab.install(&["agent.labels.next=release"])?;
    until_labelled(true)?;
    carried(&gateway, "upgrade")?;
    lab.helm(&["rollback", RELEASE, "--namespace", RELEASE_NAMESPACE, "--wait", "--force-conflicts"])?;
    until_labelled(false)?;
    carried(&gateway, "rollback")?;

    lab.api().delete(Kind::GATEWAY, &gateway.namespace, &gateway.name)?;
    lab.api().delete(Kind::POD, &scope.name, &client.name)?;
    until_gone(&lab, &client, &gateway)?;
    drop(sending);
    assert_eq!((witness.exits(), leaks.packets()?), (BTreeSet::from([exit]), 0));
    Ok(())
}

#[test]
fn no_node_address_is_seen_while_the_namespaces_of_a_pod_and_its_gateway_are_deleted() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let (one, pods, gateways) = (lab.scope("together")?, lab.scope("pods")?, lab.scope("gateways")?);
    let (mut running, witness) = (Vec::new(), Witness::start());
    for (home, of_pod, address) in [(&one, &one, "198.51.100.72"), (&gateways, &pods, "198.51.100.73")] {
        let gateway = home.gateway("exit", &spec("external", address, &of_pod.name))?;
        gateway.ready()?;
        let client = stubborn(of_pod)?;
        client.until_seen_as(OUTSIDE_V4, address.parse()?)?;
        running.push((beacon(&witness, &client)?, client.leaks()?, client, gateway));
    }
    [&one, &gateways, &pods].into_iter().try_for_each(|scope| lab.api().delete(Kind::NAMESPACE, "", &scope.name))?;
    for (_sending, leaks, client, gateway) in running {
        until_gone(&lab, &client, &gateway)?;
        assert_eq!(leaks.packets()?, 0, "of {}", client.namespace);
    }
    assert_eq!(witness.exits().iter().map(ToString::to_string).collect::<Vec<_>>(), ["198.51.100.72", "198.51.100.73"]);
    Ok(())
}

#[test]
fn a_gateway_restored_without_its_status_drops_before_it_serves() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("restored")?;
    let client = scope.pod("client").start()?;
    client.until_seen_as_node(OUTSIDE_V4)?;
    // In kube-ovn's layout, and with no node for its pod.
    scope.apply(
        "{apiVersion: postern.dev/v1, kind: VpcEgressGateway, metadata: {name: exit}, spec: {externalSubnet: external,
          nodeSelector: [{matchLabels: {node: none}}],
          selectors: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}}]}}",
    )?;
    let stored =
        scope.existing_gateway("exit").until("has a status", |it| it.condition("Ready")["status"] == "False")?;
    assert_eq!(stored["spec"]["whenUnavailable"], "DropFromCreation");
    let leaks = client.leaks()?;
    assert!(client.seen_as(OUTSIDE_V4).is_err() && leaks.packets()? == 0);
    Ok(())
}

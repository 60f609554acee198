//! What a released Postern has stored is taken over while packets flow.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use lab::{Gateway, Json, Kind, Lab, OUTSIDE_V4, OUTSIDE_V6, Pod, RELEASE, RELEASE_NAMESPACE, eventually};
use serde_json::{Value, json};

use crate::egress::until_carried;
use crate::failover::{net::Net, traffic::Witness};
use crate::modules::probes::{self, ALL, Probes};
use crate::turn;

const V1: Kind = Kind("postern.dev/v1", "vpcegressgateways");

/// The spec of every module's objects, and of gateways in both versions.
fn specs(lab: &Lab) -> Result<BTreeMap<String, Value>> {
    let mut specs = BTreeMap::new();
    for kind in [Kind::GATEWAY, V1, probes::NETWORK, probes::EXPORT, probes::HUB_EXPORT, probes::ANTREA_GATEWAY] {
        let objects = lab.api().list(kind, "", "")?;
        ensure!(!objects.is_empty(), "there are no {kind:?}");
        for object in objects {
            let content = json!({"spec": object["spec"], "gatewayIP": object["gatewayIP"]});
            specs.insert(format!("{kind:?} {} {}", object.name(), object["metadata"]["uid"]), content);
        }
    }
    Ok(specs)
}

/// The paths of what `before` has and `after` lacks or has otherwise.
fn lost(path: &str, before: &Value, after: &Value) -> Vec<String> {
    match before {
        Value::Object(all) => {
            all.iter().flat_map(|(key, it)| lost(&format!("{path}/{key}"), it, &after[key])).collect()
        }
        Value::Array(all) => {
            all.iter().enumerate().flat_map(|(at, it)| lost(&format!("{path}/{at}"), it, &after[at])).collect()
        }
        _ => Vec::from_iter((before != after).then(|| format!("{path}: {before} is now {after}"))),
    }
}

/// The manual's command, with hooks and without force.
fn upgrade(lab: &Lab, settings: &str) -> Result<()> {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/postern");
    lab.helm(&[
        "upgrade",
        RELEASE,
        chart,
        "-n",
        RELEASE_NAMESPACE,
        "--reset-then-reuse-values",
        "--wait",
        "--set",
        settings,
    ])?;
    lab.until_rolled_out()
}

/// Every address of the gateways' replicas, as their statuses have them.
fn addresses(gateways: &[Gateway]) -> Result<BTreeSet<IpAddr>> {
    let each = gateways.iter().flat_map(|it| [OUTSIDE_V4, OUTSIDE_V6].map(|family| it.external_like(family)));
    Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The CA, the Networks' switches, and the gateways' rows that do not depend on a replica.
fn stored(lab: &Lab, gateways: &[Gateway]) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::from([lab.api().get(Kind::SECRET, RELEASE_NAMESPACE, "postern-ca")?["data"].to_string()]);
    all.extend(lab.rows("Logical_Switch")?.iter().map(|row| format!("{} {}", row["_uuid"], row["name"])));
    for gateway in gateways {
        let drops = gateway.rows("Logical_Router_Policy")?.into_iter().filter(|row| row["action"] == "drop");
        all.extend(drops.chain(gateway.rows("Address_Set")?).map(|row| format!("{} {}", row["_uuid"], row["name"])));
    }
    Ok(all)
}

/// Waits until the gateway is Ready, with all its pods in `namespace`.
fn until_in(lab: &Lab, gateway: &Gateway, namespace: &str) -> Result<()> {
    eventually(&format!("the pods of {} are in {namespace}", gateway.name), || {
        let pods = lab.api().list(Kind::POD, "", &format!("postern.dev/gateway={}", gateway.name))?;
        let has_moved = pods.iter().all(|pod| pod["metadata"]["namespace"] == namespace);
        ensure!(has_moved && gateway.get()?["status"]["members"].items().len() == pods.len() && !pods.is_empty());
        Ok(())
    })?;
    gateway.ready().map(drop)
}

/// Has every client connect again and again during `work`, and returns how often. A connection breaks if its source
/// moves to the other replica during the handshake, so each may be tried twice.
fn while_served(clients: &[Pod], exits: &BTreeSet<IpAddr>, work: impl FnOnce() -> Result<()> + Send) -> Result<usize> {
    std::thread::scope(|threads| {
        let (work, mut connections) = (threads.spawn(work), 0);
        while !work.is_finished() {
            for client in clients {
                let seen = client.seen_as(OUTSIDE_V4).or_else(|_| client.seen_as(OUTSIDE_V4))?;
                ensure!(exits.contains(&seen), "{} was seen as {seen}", client.name);
                connections += 1;
            }
        }
        work.join().map_err(|_| anyhow!("the upgrade panicked"))?.map(|()| connections)
    })
}

#[test]
#[ignore = "needs a lab without Postern, and a build of the release: run make upgrade"]
fn every_modules_objects_outlive_the_upgrade_and_gateways_serve_throughout() -> Result<()> {
    let _turn = turn::quiet();
    let released = PathBuf::from(std::env::var_os("POSTERN_RELEASED").context("set POSTERN_RELEASED")?);
    let lab = turn::lab()?;
    ensure!(
        lab.api().find(Kind::DEFINITION, "", "vpcegressgateways.postern.dev")?.is_none(),
        "the lab has had Postern"
    );
    lab.install_released(&released)?;
    let mut probes = Probes::new(&lab)?;
    probes.ask(&ALL)?;
    probes.until_done(&ALL)?;

    let scope = lab.scope("upgrade")?;
    let ranges = format!("{}-ranges", scope.name);
    scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-ranges}, spec: {cidrBlock: 10.249.0.0/24}}",
    )?;
    // The first has no namespaceSelector, and is in another namespace than its pods.
    let home = lab.scope("upgrade-home")?;
    scope.apply(
        "{apiVersion: postern.dev/v1, kind: VpcEgressGateway, metadata: {name: ranges}, spec: {
          replicas: 2, externalSubnet: external, policies: [{snat: true, subnets: [$NS-ranges]}],
          externalIPs: ['198.51.100.82,2001:db8:1::52', '198.51.100.83,2001:db8:1::53']}}",
    )?;
    let gateways = [
        home.gateway(
            "pods",
            "{replicas: 2, bfd: {enabled: true}, sources: [{pods: {podSelector: {matchLabels: {exit: gateway}}}}],
              external: {subnet: external, ips: ['198.51.100.80,2001:db8:1::50', '198.51.100.81,2001:db8:1::51']}}",
        )?,
        scope.existing_gateway("ranges"),
    ];
    let (mut clients, mut leaks, mut beacons, witness) = (Vec::new(), Vec::new(), Vec::new(), Witness::start());
    gateways.iter().try_for_each(|gateway| gateway.ready().map(drop))?;
    for number in 0..8 {
        let pod = scope.pod(&format!("client{number}"));
        let pod = if number % 2 == 0 { pod.label("exit", "gateway") } else { pod.subnet(&ranges) }.start()?;
        for server in &[OUTSIDE_V4, OUTSIDE_V6][..2 - number % 2] {
            until_carried(&pod, &gateways[number % 2], *server)?;
        }
        lab.settle()?;
        leaks.push(pod.leaks()?);
        if number < 2 {
            beacons.push(witness.flow(&Net::of(&pod.target()), pod.address_like(OUTSIDE_V4)?).beacon());
        }
        clients.push(pod);
    }
    let (exits, before) = (addresses(&gateways)?, stored(&lab, &gateways)?);
    let (specs_before, tag) = (specs(&lab)?, lab.load_image(&Lab::postern())?);

    // The pods move with the release's agent, and then take the new one.
    let connections = while_served(&clients, &exits, || {
        upgrade(&lab, &format!("image.tag={tag},modules.networks.assumeExternalVpc=true"))?;
        gateways.iter().try_for_each(|gateway| until_in(&lab, gateway, RELEASE_NAMESPACE))?;
        upgrade(&lab, "agent.image=,ovn.northbound=")?;
        gateways.iter().try_for_each(|gateway| {
            eventually("the pods have the new agent", || {
                ensure!(gateway.pods()?.iter().all(|pod| pod["spec"]["containers"][0]["image"].text().ends_with(&tag)));
                Ok(())
            })?;
            gateway.ready().map(drop)
        })
    })?;
    println!("{connections} connections were made during the upgrade");
    assert_eq!(addresses(&gateways)?, exits);
    assert_eq!(before.difference(&stored(&lab, &gateways)?).collect::<Vec<_>>(), [""; 0], "these were replaced");
    assert_eq!(lost("", &json!(specs_before), &json!(specs(&lab)?)), [""; 0]);
    probes.until_done(&ALL).context("what the release made is gone")?;
    probes.next_round();
    probes.ask(&ALL)?;
    probes.until_done(&ALL)?;
    for namespace in [&home, &scope] {
        assert_eq!(namespace.kubectl(&["get", "deployments,poddisruptionbudgets", "--output=name"])?, "");
    }
    gateways[0].until("has its selector written out", |it| {
        it["spec"]["sources"][0]["pods"]["namespaceSelector"] == json!({})
    })?;
    for replicas in [1, 2] {
        home.kubectl(&["scale", "pveg", "pods", &format!("--replicas={replicas}")])?;
        gateways[0].until("is scaled", |it| it["status"]["ready"] == true && it["status"]["replicas"] == replicas)?;
    }

    // The changelog's way back.
    drop(probes);
    lab.install_released(&released)?;
    lab.kubectl(&["delete", "deployments,pdb", "-n", RELEASE_NAMESPACE, "--selector=postern.dev/gateway-uid"])?;
    gateways.iter().try_for_each(|gateway| until_in(&lab, gateway, &gateway.namespace))?;
    assert_eq!(addresses(&gateways)?, exits);
    drop(beacons);
    assert!(witness.exits().is_subset(&exits), "{:?}", witness.exits());
    leaks.iter().try_for_each(|leaks| {
        ensure!(leaks.packets()? == 0, "packets left by a node");
        Ok(())
    })
}

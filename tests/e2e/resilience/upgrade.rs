//! What a released Postern has stored is taken over while packets flow.

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use lab::{Gateway, Json, Kind, Lab, OUTSIDE_V4, OUTSIDE_V6, Pod, RELEASE_NAMESPACE, eventually};
use serde_json::json;

use crate::egress::until_carried;
use crate::failover::{net::Net, traffic::Witness};
use crate::turn;

/// Every address of the gateways' replicas, as their statuses have them.
fn addresses(gateways: &[Gateway]) -> Result<BTreeSet<IpAddr>> {
    let each = gateways.iter().flat_map(|it| [OUTSIDE_V4, OUTSIDE_V6].map(|family| it.external_like(family)));
    Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The CA, and the rows that do not depend on a replica.
fn stored(lab: &Lab, gateways: &[Gateway]) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::from([lab.api().get(Kind::SECRET, RELEASE_NAMESPACE, "postern-ca")?["data"].to_string()]);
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
#[ignore = "needs $POSTERN_RELEASED: see CONTRIBUTING.md"]
fn a_releases_gateways_move_with_their_addresses_and_serve_throughout() -> Result<()> {
    let _turn = turn::quiet();
    let released = PathBuf::from(std::env::var_os("POSTERN_RELEASED").context("set POSTERN_RELEASED")?);
    let lab = turn::lab()?;
    let _present = lab.reinstaller()?;
    // So that the CA is the release's too.
    lab.install(&["replicas=0"])?;
    lab.api().delete(Kind::SECRET, RELEASE_NAMESPACE, "postern-ca")?;
    let old_image = lab.install_released(&released)?;

    let scope = lab.scope("upgrade")?;
    let ranges = format!("{}-ranges", scope.name);
    scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-ranges}, spec: {cidrBlock: 10.249.0.0/24}}",
    )?;
    // The first has no namespaceSelector, and is in another namespace than its pods.
    let home = lab.scope("upgrade-home")?;
    let gateways = [
        home.gateway(
            "pods",
            "{replicas: 2, bfd: {enabled: true}, sources: [{pods: {podSelector: {matchLabels: {exit: gateway}}}}],
              external: {subnet: external, ips: ['198.51.100.80,2001:db8:1::50', '198.51.100.81,2001:db8:1::51']}}",
        )?,
        scope.gateway(
            "ranges",
            "{replicas: 2, sources: [{subnets: [$NS-ranges]}],
              external: {subnet: external, ips: ['198.51.100.82,2001:db8:1::52', '198.51.100.83,2001:db8:1::53']}}",
        )?,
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

    // The pods move with the release's agent, and then take the new one.
    let connections = while_served(&clients, &exits, || {
        lab.install(&[&format!("agent.image={old_image}")])?;
        gateways.iter().try_for_each(|gateway| until_in(&lab, gateway, RELEASE_NAMESPACE))?;
        let image = lab.install(&[])?;
        gateways.iter().try_for_each(|gateway| {
            eventually("the pods have the new agent", || {
                ensure!(gateway.pods()?.iter().all(|pod| pod["spec"]["containers"][0]["image"].text() == image));
                Ok(())
            })?;
            gateway.ready().map(drop)
        })
    })?;
    println!("{connections} connections were made during the upgrade");
    assert_eq!(addresses(&gateways)?, exits);
    assert_eq!(before.difference(&stored(&lab, &gateways)?).collect::<Vec<_>>(), [""; 0], "these were replaced");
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

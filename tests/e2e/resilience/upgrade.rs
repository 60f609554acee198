//! What a released Postern has stored is taken over while packets flow.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, OUTSIDE_V4, OUTSIDE_V6, RELEASE, RELEASE_NAMESPACE, eventually};
use serde_json::json;

use crate::egress::until_carried;
use crate::failover::{net::Net, traffic::Witness};
use crate::turn;

#[test]
#[ignore = "needs $POSTERN_RELEASED: see CONTRIBUTING.md"]
fn a_releases_rows_objects_and_ca_are_taken_over_and_no_connection_breaks() -> Result<()> {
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
    // With no namespaceSelector, in another namespace than its pods.
    let (home, sources) = (lab.scope("upgrade-home")?, "[{pods: {podSelector: {matchLabels: {exit: gateway}}}}]");
    let selecting =
        format!("{{replicas: 2, bfd: {{enabled: true}}, external: {{subnet: external}}, sources: {sources}}}");
    let gateways = [
        home.gateway("pods", &selecting)?,
        scope.gateway("ranges", "{replicas: 2, external: {subnet: external}, sources: [{subnets: [$NS-ranges]}]}")?,
    ];
    let (mut connections, mut leaks, mut beacons, witness) = (Vec::new(), Vec::new(), Vec::new(), Witness::start());
    gateways.iter().try_for_each(|gateway| gateway.ready().map(drop))?;
    for number in 0..8 {
        let pod = scope.pod(&format!("client{number}"));
        let pod = if number % 2 == 0 { pod.label("exit", "gateway") } else { pod.subnet(&ranges) }.start()?;
        for server in &[OUTSIDE_V4, OUTSIDE_V6][..2 - number % 2] {
            until_carried(&pod, &gateways[number % 2], *server)?;
            lab.settle()?;
            let mut connection = pod.net()?.connect(*server)?;
            connections.push((connection.seen_as()?, connection));
        }
        leaks.push(pod.leaks()?);
        if number < 2 {
            beacons.push(witness.flow(&Net::of(&pod.target()), pod.address_like(OUTSIDE_V4)?).beacon());
        }
    }
    let identities = || -> Result<BTreeSet<String>> {
        let mut all =
            BTreeSet::from([lab.api().get(Kind::SECRET, RELEASE_NAMESPACE, "postern-ca")?["data"].to_string()]);
        for gateway in &gateways {
            all.extend(gateway.pods()?.iter().map(|pod| pod["metadata"]["uid"].to_string()));
            for table in ["Logical_Router_Policy", "Address_Set", "Port_Group", "BFD"] {
                all.extend(gateway.rows(table)?.iter().map(|row| format!("{table} {} {}", row["_uuid"], row["name"])));
            }
        }
        Ok(all)
    };
    let before = identities()?;
    let mut all_hold = || {
        connections.iter_mut().try_for_each(|(exit, connection)| {
            ensure!(connection.seen_as()? == *exit, "a connection has left {exit}");
            Ok(())
        })
    };

    std::thread::scope(|threads| {
        let upgrade = threads.spawn(|| {
            lab.install(&[&format!("agent.image={old_image}")])?;
            for gateway in &gateways {
                gateway.until("is Ready under the new controller", |it| {
                    it["status"]["ready"] == true && it["status"]["lastApplied"]["spec"].is_string()
                })?;
            }
            lab.settle()
        });
        while !upgrade.is_finished() {
            all_hold()?;
        }
        upgrade.join().map_err(|_| anyhow::anyhow!("the upgrade panicked"))?
    })?;
    all_hold()?;
    assert_eq!(before.difference(&identities()?).collect::<Vec<_>>(), [""; 0], "these were replaced");
    assert_eq!(lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?["status"]["readyReplicas"], 2);

    // The new agent replaces the pods, which moves connections, and still nothing may leave by a node.
    let until_agents_are = |image: &str| {
        gateways.iter().try_for_each(|gateway| {
            eventually("the pods have that agent", || {
                ensure!(gateway.pods()?.iter().all(|pod| pod["spec"]["containers"][0]["image"].text() == image));
                Ok(())
            })?;
            gateway.ready().map(drop)
        })
    };
    until_agents_are(&lab.install(&[])?)?;
    gateways[0].until("has its selector written out", |it| {
        it["spec"]["sources"][0]["pods"]["namespaceSelector"] == json!({})
    })?;

    until_agents_are(&lab.install_released(&released)?)?;
    drop(beacons);
    leaks.iter().try_for_each(|leaks| {
        ensure!(leaks.packets()? == 0, "packets left by a node");
        Ok(())
    })
}

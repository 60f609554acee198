//! Each way of `docs/migration.md`, there and back, under traffic.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::{Result, ensure};
use lab::{Json, OUTSIDE_V4, Pod, eventually};
use serde_json::json;

use super::{kube_ovn_gateway::KubeOvnGateway, postern};
use crate::turn;

fn until_carried_by(client: &Pod, addresses: &[IpAddr]) -> Result<()> {
    eventually(&format!("the client is seen as one of {addresses:?}"), || {
        let seen = client.seen_as(OUTSIDE_V4)?;
        ensure!(addresses.contains(&seen), "it is seen as {seen}");
        Ok(())
    })
}

/// Runs `steps` while the client keeps connecting, and returns the addresses that it was seen as.
fn under_traffic(client: &Pod, steps: impl FnOnce() -> Result<()>) -> Result<BTreeSet<IpAddr>> {
    let (done, net) = (AtomicBool::new(false), client.net()?);
    thread::scope(|threads| {
        let traffic = threads.spawn(|| {
            let mut seen = BTreeSet::new();
            while !done.load(Ordering::Relaxed) {
                seen.extend(net.seen_as(OUTSIDE_V4).ok());
                thread::sleep(std::time::Duration::from_millis(20));
            }
            seen
        });
        let outcome = steps();
        done.store(true, Ordering::Relaxed);
        let seen = traffic.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        outcome.map(|()| seen)
    })
}

fn hand_over_and_back(addresses: &[&str]) -> Result<()> {
    let lab = turn::lab()?;
    let scope = lab.scope("migrate")?;
    let client = scope.pod("client").start()?;
    let source = client.address_like(OUTSIDE_V4)?;
    let mut theirs = KubeOvnGateway::create(&lab, &scope, source, addresses)?;
    let mut allowed = theirs.ready()?;
    until_carried_by(&client, &allowed)?;
    let exit = || -> Result<String> {
        let answer = postern(&lab, &format!("explain {} --to {OUTSIDE_V4} -o json", client.target()), "")?.json()?;
        Ok(answer["paths"][0]["exit"].text().into())
    };

    let leaks = client.leaks()?;
    let seen = under_traffic(&client, || {
        let stored = scope.kubectl(&["get", "vpc-egress-gateways.kubeovn.io", "--output=yaml"])?;
        scope.apply(&postern(&lab, "convert --to v2 -", &stored)?.out)?;
        let ours = scope.existing_gateway("exit");
        eventually("Postern's drop stands below kube-ovn's policy", || {
            let policies = ours.rows("Logical_Router_Policy")?;
            let drops = |policy: &serde_json::Value| {
                policy["action"] == "drop" && policy["external_ids"]["vendor"] == "postern"
            };
            ensure!(policies.iter().any(drops), "it has {policies:?}");
            Ok(())
        })?;
        ensure!(exit()? == "shadowed");
        if addresses.is_empty() {
            ours.ready()?;
        }
        let replicas = addresses.len().max(1);
        for handed in 1..=replicas {
            until_carried_by(&client, &allowed)?;
            theirs.shrink_to(replicas - handed)?;
            ours.until("has taken an address", |it| it["status"]["externalIPs"].items().len() == handed)?;
        }
        ours.ready()?;
        let own = ours.external_like(OUTSIDE_V4)?;
        ensure!(addresses.is_empty() || own.iter().all(|address| allowed.contains(address)), "it has {own:?}");
        until_carried_by(&client, &own)?;
        ensure!(exit()? == "gateway");
        allowed.extend(own);

        if !addresses.is_empty() {
            ours.patch(&json!({"replicas": 0}))?;
            eventually("its addresses are free", || {
                ensure!(ours.pods()?.is_empty(), "it still has pods");
                Ok(())
            })?;
        }
        theirs = KubeOvnGateway::create(&lab, &scope, source, addresses)?;
        let restored = theirs.ready()?;
        until_carried_by(&client, &restored)?;
        ours.delete()?;
        lab.settle()?;
        until_carried_by(&client, &restored)?;
        allowed.extend(restored);
        Ok(())
    })?;
    assert!(!seen.is_empty() && seen.iter().all(|address| allowed.contains(address)), "{seen:?} and {allowed:?}");
    assert_eq!(leaks.packets()?, 0);
    Ok(())
}

#[test]
fn a_gateway_without_static_addresses_moves_to_new_ones() -> Result<()> {
    let _turn = turn::shared();
    hand_over_and_back(&[])
}

#[test]
fn static_addresses_move_one_at_a_time_and_nothing_leaves_by_a_node() -> Result<()> {
    let _turn = turn::shared();
    hand_over_and_back(&["198.51.100.60", "198.51.100.61"])
}

#[test]
fn a_single_address_moves_behind_a_drop() -> Result<()> {
    let _turn = turn::shared();
    hand_over_and_back(&["198.51.100.62"])
}

//! The steps of `docs/migration.md`. The lab runs no gateway controller of kube-ovn's, so the test plays that part.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::{Result, ensure};
use lab::{DEFAULT_VPC, Json, Lab, OUTSIDE_V4, Pod, Run, Scope, Undo, eventually};
use serde_json::json;

use super::postern;

/// A gateway of kube-ovn's: its object, a pod for each address, and its rows.
struct Theirs<'a> {
    lab: &'a Lab,
    scope: &'a Scope,
    pods: Vec<Pod>,
    _rows: Undo,
}

const SET: &str = "VEG.a0b1c2d3e4f5.ipv4";
const MATCH: &str = "ip4.src == $VEG.a0b1c2d3e4f5.ipv4";

fn remove_rows(lab: &Lab) -> Result<()> {
    let policy = ["--if-exists", "lr-policy-del", DEFAULT_VPC, "29100", MATCH];
    lab.nbctl(&[&["--"][..], &policy, &["--", "--if-exists", "destroy", "Address_Set", SET]].concat()).map(drop)
}

impl<'a> Theirs<'a> {
    fn start(lab: &'a Lab, scope: &'a Scope, source: IpAddr, addresses: &[&str]) -> Result<Self> {
        let spec = json!({
            "replicas": addresses.len(),
            "externalSubnet": "external",
            "externalIPs": addresses,
            "policies": [{"ipBlocks": [source], "snat": true}],
        });
        let object = json!({"apiVersion": "kubeovn.io/v1", "kind": "VpcEgressGateway", "metadata": {"name": "exit"}, "spec": spec});
        scope.apply(&object.to_string())?;
        let pods = (0..addresses.len()).map(|index| {
            let pod = (scope.pod(&format!("exit-{index}")).label("ovn.kubernetes.io/vpc-egress-gateway", "exit"))
                .annotation("k8s.v1.cni.cncf.io/networks", "kube-system/external")
                .annotation("external.kube-system.kubernetes.io/ip_pool", &addresses.join(";"))
                .start()?;
            lab.ip(&pod.target(), "route replace default via 198.51.100.1 dev net1")?;
            let nat =
                "table ip nat { chain out { type nat hook postrouting priority 100; oifname net1 masquerade; }; }";
            pod.net()?.enter(|| {
                std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
                lab.command("nft").args(["-f", "-"]).feed(nat)
            })?;
            Ok(pod)
        });
        let again = lab.clone();
        let theirs =
            Self { lab, scope, pods: pods.collect::<Result<_>>()?, _rows: Undo::new(move || remove_rows(&again)) };
        let owner = format!("external_ids:vpc-egress-gateway={}/exit", scope.name);
        let ids = ["external_ids:vendor=kube-ovn", "external_ids:af=4", &owner];
        lab.nbctl(
            &[&["create", "Address_Set", &format!("name={SET}"), &format!("addresses={source}")], &ids[..]].concat(),
        )?;
        let columns = ["priority=29100", &format!("match=\"{MATCH}\""), "action=reroute", &theirs.next_hops()?];
        let attach = ["--", "add", "Logical_Router", DEFAULT_VPC, "policies", "@policy"];
        lab.nbctl(&[&["--", "--id=@policy", "create", "Logical_Router_Policy"][..], &columns, &ids, &attach].concat())?;
        lab.settle()?;
        Ok(theirs)
    }

    fn next_hops(&self) -> Result<String> {
        let hops = self.pods.iter().map(|pod| Ok(pod.address_like(OUTSIDE_V4)?.to_string()));
        Ok(format!("nexthops={}", hops.collect::<Result<Vec<_>>>()?.join(",")))
    }

    /// Takes one replica away and, with the last, the gateway.
    fn shrink(&mut self) -> Result<()> {
        let Some(pod) = self.pods.pop() else { return Ok(()) };
        let resource = "vpc-egress-gateways.kubeovn.io/exit";
        if self.pods.is_empty() {
            self.scope.kubectl(&["delete", resource])?;
            remove_rows(self.lab)?;
        } else {
            self.scope.kubectl(&["scale", resource, &format!("--replicas={}", self.pods.len())])?;
            let policies = self.lab.rows("Logical_Router_Policy")?;
            for policy in policies.iter().filter(|policy| policy["match"] == MATCH) {
                self.lab.nbctl(&["set", "Logical_Router_Policy", policy["_uuid"].text(), &self.next_hops()?])?;
            }
        }
        self.lab.settle()?;
        self.scope.kubectl(&["delete", "pod", &pod.name]).map(drop)
    }
}

fn hand_over(addresses: &[&str]) -> Result<()> {
    let lab = Lab::attach()?;
    let scope = lab.scope("migrate")?;
    let client = scope.pod("client").start()?;
    let mut theirs = Theirs::start(&lab, &scope, client.address_like(OUTSIDE_V4)?, addresses)?;
    let allowed = addresses.iter().map(|address| address.parse()).collect::<Result<BTreeSet<IpAddr>, _>>()?;
    let is_carried = || {
        let seen = client.seen_as(OUTSIDE_V4)?;
        ensure!(allowed.contains(&seen), "it is seen as {seen}");
        Ok(())
    };
    eventually("kube-ovn's gateway carries the client", is_carried)?;
    let exit = || -> Result<String> {
        let answer = postern(&lab, &format!("explain {} --to {OUTSIDE_V4} -o json", client.target()), "")?.json()?;
        Ok(answer["paths"][0]["exit"].text().into())
    };

    let mut migrate = || {
        let stored = scope.kubectl(&["get", "vpc-egress-gateways.kubeovn.io", "--output=yaml"])?;
        scope.apply(&postern(&lab, "convert --to v2 -", &stored)?.out)?;
        let ours = scope.existing_gateway("exit");
        eventually("Postern's drop stands below kube-ovn's policy", || {
            let policies = ours.rows("Logical_Router_Policy")?;
            ensure!(policies.iter().any(|policy| policy["action"] == "drop"), "it has {policies:?}");
            Ok(())
        })?;
        ensure!(exit()? == "shadowed");
        for handed in 1..=addresses.len() {
            eventually("the client is still carried", is_carried)?;
            theirs.shrink()?;
            ours.until("has taken the address", |it| it["status"]["externalIPs"].items().len() == handed)?;
        }
        ours.ready()?;
        eventually("Postern's gateway carries the client", is_carried)?;
        ensure!(exit()? == "gateway");
        Ok(())
    };
    let (leaks, done, net) = (client.leaks()?, AtomicBool::new(false), client.net()?);
    let (migrated, seen) = thread::scope(|threads| {
        let traffic = threads.spawn(|| {
            let mut seen = BTreeSet::new();
            while !done.load(Ordering::Relaxed) {
                seen.extend(net.seen_as(OUTSIDE_V4).ok());
                thread::sleep(std::time::Duration::from_millis(20));
            }
            seen
        });
        let migrated = migrate();
        done.store(true, Ordering::Relaxed);
        (migrated, traffic.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    migrated?;
    assert_eq!((seen, leaks.packets()?), (allowed, 0));
    Ok(())
}

#[test]
fn static_addresses_move_one_at_a_time_and_nothing_leaves_by_a_node() -> Result<()> {
    hand_over(&["198.51.100.60", "198.51.100.61"])
}

#[test]
fn a_single_address_moves_behind_a_drop() -> Result<()> {
    hand_over(&["198.51.100.62"])
}

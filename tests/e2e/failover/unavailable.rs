//! What happens while no replica serves.

use std::net::IpAddr;
use std::time::Duration;

use lab::{Kind, Undo};
use serde_json::json;

use super::cluster::{LAB, get, nbctl};
use super::gateway::{Gateway, patient_bfd};
use super::scene::{Client, Scene};
use super::traffic::{Flow, Repeating, Witness};
use super::wait::{throughout, until};
use crate::turn;

/// One value of `whenUnavailable`, with or without BFD, and the pod that it governs.
struct Case {
    mode: &'static str,
    gateway: Gateway,
    client: Client,
}

/// Sends from both families to a witness of its own, to show every exit that was taken.
struct Watch {
    _beacons: Vec<Repeating>,
    witness: Witness,
}

impl Case {
    fn watch(&self) -> Watch {
        let witness = Witness::start();
        let beacons = self.client.iter().map(|flow| witness.flow(&self.client.net, flow.from).beacon()).collect();
        Watch { _beacons: beacons, witness }
    }

    #[track_caller]
    fn until_unavailable(&self, drops: bool) {
        if drops {
            self.client.iter().for_each(Flow::until_dropped);
        } else {
            self.client.until_exit_in(&self.client.node_exits());
        }
    }

    #[track_caller]
    fn assert_no_leak(&self, watch: &Watch, allowed: &[IpAddr]) {
        let seen = watch.witness.exits();
        assert!(seen.iter().all(|exit| allowed.contains(exit)), "{} was seen as {seen:?}", self.gateway.name);
    }
}

/// Runs a step for all cases at once.
fn each<T: Send>(cases: &[Case], step: impl Fn(&Case) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let running: Vec<_> = cases.iter().map(|case| scope.spawn(turn::inherit(|| step(case)))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn without_a_replica_traffic_follows_when_unavailable_and_service_returns_unaided() {
    let _turn = turn::shared();
    let scene = Scene::new(11);
    // Gateway pods have a node to run on only while the nodes wear this label.
    let label = |change| LAB.kubectl(&["label", "nodes", "--all", "--overwrite", change]).map(drop);
    let admit = |allowed: bool| label(if allowed { "failover=open" } else { "failover-" }).unwrap();
    admit(false);
    let _unlabel = Undo::new(move || label("failover-"));
    let mut created = Vec::new();
    for mode in ["Drop", "DropFromCreation", "Bypass"] {
        for (suffix, bfd) in [("plain", json!({})), ("bfd", patient_bfd())] {
            let name = format!("{}-{suffix}", mode.to_lowercase());
            scene.launch(&name, "", json!({}));
            let spec = json!({
                "sources": [scene.select(&name)],
                "whenUnavailable": mode,
                "bfd": bfd,
                "workload": {"nodeSelector": [{"matchLabels": {"failover": "open"}}]},
            });
            created.push((mode, scene.gateway(&name, spec)));
        }
    }
    let cases: Vec<_> = created
        .into_iter()
        .map(|(mode, gateway)| Case { mode, client: scene.running(&gateway.name), gateway })
        .collect();

    each(&cases, |case| {
        assert!(!case.gateway.until_blamed_on("cannot be scheduled").served);
        case.until_unavailable(case.mode == "DropFromCreation");
    });
    let from_creation = each(&cases, |case| (case.mode == "DropFromCreation").then(|| case.watch()));

    admit(true);
    let serve = |case: &Case| {
        let replica = case.gateway.ready(1).remove(0);
        case.client.until_exit_in(&replica.exits);
        replica
    };
    let first = each(&cases, serve);
    let since_serving = each(&cases, |case| (case.mode != "Bypass").then(|| case.watch()));

    // A pod that exists and cannot forward, and then no pod at all.
    for replica in &first {
        replica.net.ip(&format!("link set {} down", replica.external_link()));
    }
    for (case, replica) in cases.iter().zip(&first) {
        case.gateway.until_out(replica);
    }
    each(&cases, |case| case.until_unavailable(case.mode != "Bypass"));
    admit(false);
    for replica in &first {
        replica.destroy();
    }
    each(&cases, |case| {
        assert!(case.gateway.until_blamed_on("cannot be scheduled").served);
        case.until_unavailable(case.mode != "Bypass");
    });

    admit(true);
    let second = each(&cases, serve);
    for (index, case) in cases.iter().enumerate() {
        let allowed = [first[index].exits.as_slice(), &second[index].exits].concat();
        for watch in from_creation[index].iter().chain(&since_serving[index]) {
            until("the watch has seen the second replica", || {
                second[index].exits.iter().all(|exit| watch.witness.exits().contains(exit))
            });
            case.assert_no_leak(watch, &allowed);
        }
    }
}

#[test]
fn a_new_gateway_with_drop_cuts_nobody_off_before_its_bfd_is_up_and_zero_replicas_stay_zero() {
    const INTERNAL: [&str; 2] = ["10.16.250.12", "fd00:10:16::fa0c"];
    let _turn = turn::shared();
    let scene = Scene::new(12);
    let client = scene.client("chosen", "");
    let bfd = format!("udp.dst == 3784 && (ip4.src == {} || ip6.src == {})", INTERNAL[0], INTERNAL[1]);
    nbctl(&["--may-exist", "acl-add", "ovn-default", "from-lport", "3000", &bfd, "drop"]);
    let blocked = Undo::new(move || LAB.nbctl(&["acl-del", "ovn-default", "from-lport", "3000", &bfd]).map(drop));
    client.until_exit_in(&client.node_exits());

    let spec = json!({"internal": {"ips": [INTERNAL.join(",")]}, "bfd": patient_bfd(), "whenUnavailable": "Drop", "sources": [scene.select("chosen")]});
    let gateway = scene.gateway("main", spec);
    until("OVN is looking for the replica", || gateway.rows("BFD", "status") == ["down"; 2]);
    until("the agent can forward", || gateway.pods()[0]["status"]["containerStatuses"][0]["ready"] == true);
    let by_node = client.node_exits();
    throughout(Duration::from_secs(2), "the pod leaves by its node", || {
        client.iter().all(|flow| by_node.contains(&flow.connect().exit))
    });
    let status = gateway.until("the pod is listed", |status| status.members.len() == 1);
    assert!(!status.ready && !status.served && !status.members[0].serving, "{status:?}");

    blocked.now().unwrap();
    let replica = gateway.ready(1).remove(0);
    client.until_exit_in(&replica.exits);

    let case = Case { mode: "Drop", gateway, client };
    let watch = case.watch();
    until("the watch sees the replica", || !watch.witness.exits().is_empty());
    case.gateway.scale(0);
    until("the pod is gone", || case.gateway.pods().is_empty());
    case.until_unavailable(true);
    for object in [get(Kind::GATEWAY, &scene.name, "main").unwrap(), case.gateway.deployment()] {
        assert_eq!(object["spec"]["replicas"], 0, "{}", object["metadata"]["name"]);
    }
    case.assert_no_leak(&watch, &replica.exits);
}

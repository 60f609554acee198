//! Holders that fail without warning, and partitions between replicas.

use std::time::{Duration, Instant};

use lab::{DEFAULT_VPC, Link, Undo};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::stage::{Stage, open_flows};
use crate::failover::cluster::{LAB, stop_controller};
use crate::failover::gateway::{Replica, fast_bfd, patient_bfd};
use crate::failover::report::record;
use crate::failover::rounds;
use crate::failover::scene::Scene;
use crate::failover::wait::{throughout, until, until_some};
use crate::turn;

/// A younger flow may not have been copied yet.
const PROMISED_AGE: Duration = Duration::from_millis(100);

type Fault = (&'static str, fn(&Replica) -> Undo);

const REPAIRABLE: [Fault; 6] = [
    ("a killed agent", |it| signal(it, Signal::SIGKILL)),
    ("a frozen agent", |it| signal(it, Signal::SIGSTOP)),
    ("a lost internal link", |it| disable(it, it.internal_link())),
    ("a silent external link", |it| LAB.silence(&it.node, Link::External).unwrap()),
    ("a lost external link", |it| disable(it, it.external_link())),
    ("a silent tunnel", |it| LAB.silence(&it.node, Link::Tunnel).unwrap()),
];

fn signal(replica: &Replica, signal: Signal) -> Undo {
    let agent = replica.net.agent();
    kill(agent, signal).unwrap();
    Undo::new(move || if signal == Signal::SIGSTOP { Ok(kill(agent, Signal::SIGCONT)?) } else { Ok(()) })
}

fn disable(replica: &Replica, link: String) -> Undo {
    let net = replica.net.clone();
    net.ip(&format!("link set {link} down"));
    Undo::new(move || net.0.run(LAB.command("ip").args(["link", "set", &link, "up"])).map(drop))
}

/// With the client and the BFD port on node1, and the replicas on the other two.
fn stage(number: u8, bfd: &Value) -> (Stage, Undo) {
    let restorer = LAB.bfd_port_restorer(DEFAULT_VPC);
    LAB.move_bfd_port(DEFAULT_VPC, "node1").unwrap();
    let others = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node1"]});
    let spec = json!({"bfd": bfd, "workload": {"nodeSelector": [{"matchExpressions": [others]}]}});
    (Stage::new(Scene::new(number), "", &spec), restorer)
}

/// The holder and the standby, by what the agents and OVN say, once either could take the other's place.
fn settled<'a>(stage: &Stage, replicas: &'a [Replica]) -> [&'a Replica; 2] {
    until_some("both replicas are well", || {
        let is_well = |it: &Replica| it.metric("ready") == Some(1) && it.bfd_metric("state") == [Some(3); 2];
        let holder = replicas.iter().position(|replica| replica.metric("holder") == Some(1))?;
        let is_used = stage.gateway.rows("BFD", "status") == ["up"; 4];
        (is_used && replicas.iter().all(is_well)).then(|| [&replicas[holder], &replicas[1 - holder]])
    })
}

fn strike(stage: &mut Stage, replicas: &[Replica], (name, fault): Fault) -> Undo {
    let [holder, standby] = settled(stage, replicas);
    stage.survives("a repair", 0);
    let (mut young, opened) = (open_flows(&stage.client, 24), Instant::now());
    std::thread::sleep(PROMISED_AGE.saturating_sub(opened.elapsed()));
    let undo = fault(holder);
    until("the standby holds", || standby.metric("holder") == Some(1));
    stage.survives(name, 1);
    assert_eq!(young.check().unwrap().broken, [], "{name}");
    undo
}

#[test]
fn a_failed_holder_breaks_no_flow_while_the_controller_and_the_api_server_are_down() {
    let _turn = turn::quiet();
    let (mut stage, _restorer) = stage(44, &fast_bfd());
    let replicas = stage.ready(2);
    let controller = stop_controller();
    // After a long outage the real kube-ovn has exited, and the other two would take a minute to watch again.
    let clients = || ["kube-ovn", "controller-manager", "scheduler"].into_iter().try_for_each(|it| LAB.restart(it));
    let api_server = Undo::all([Undo::new(clients), LAB.outage("apiserver").unwrap()]);
    for fault in REPAIRABLE.into_iter().cycle().take(REPAIRABLE.len() * rounds().div_ceil(3)) {
        strike(&mut stage, &replicas, fault).now().unwrap();
    }
    let [_, survivor] = settled(&stage, &replicas);
    let power = strike(&mut stage, &replicas, ("a node's power", |it| LAB.outage(&it.node).unwrap()));
    record("fault_stalls", stage.stalls.clone());

    Undo::all([controller, power, api_server]).now().unwrap();
    stage.gateway.until("it names the new holder", |status| {
        status.members.iter().any(|member| member.pod == survivor.pod && !member.egress_ips.is_empty())
    });
    assert_eq!(stage.ready(2)[0].pod, survivor.pod);
}

#[test]
fn no_partition_gives_the_addresses_two_holders_and_a_standby_that_is_behind_holds_up_a_rollout() {
    let _turn = turn::alone();
    let (mut stage, _restorer) = stage(45, &patient_bfd());
    let replicas = stage.ready(2);
    let [holder, standby] = settled(&stage, &replicas);
    let cut = |link| LAB.isolate([&holder.node, &standby.node], link).unwrap();
    for links in [&[Link::External][..], &[Link::Tunnel], &[Link::External, Link::Tunnel]] {
        let _cuts: Vec<Undo> = links.iter().copied().map(cut).collect();
        // Longer than the detection time.
        throughout(Duration::from_secs(3), "the holder stays", || {
            [holder, standby].map(|it| it.metric("holder")) == [Some(1), Some(0)]
        });
        stage.survives("a partition", 0);
    }

    // The status still blames the standby for the last partition, and would be taken for news of the next.
    assert_eq!(settled(&stage, &replicas)[0].pod, holder.pod);
    stage.ready(2);
    let tunnel = cut(Link::Tunnel);
    let mut uncopied = open_flows(&stage.client, 24);
    stage.gateway.until_blamed_on(&format!("behind with copying the connections of pod {}", holder.pod));
    assert_eq!(standby.metric("standby_behind"), Some(1));
    uncopied.prolong().unwrap();
    stage.gateway.edit(&json!({"workload": {"resources": {"requests": {"cpu": "60m"}}}}));
    let is_staying = |name: &str| {
        let pods = stage.gateway.pods();
        pods.iter().any(|pod| pod["metadata"]["name"] == name && pod["metadata"]["deletionTimestamp"].is_null())
    };
    let status = stage.gateway.until("a new standby is behind too", |status| {
        let blames = |it: &str, pod: &str| it.contains(&format!("{pod} is not ready")) && it.contains("it is behind");
        let is_blamed = |pod: &str| status.conditions.iter().any(|it| blames(&it.message, pod));
        status.members.iter().any(|member| member.pod != standby.pod && is_blamed(&member.pod))
    });
    assert!(is_staying(&holder.pod) && status.egress_ips.len() == 2, "{status:?}");

    tunnel.now().unwrap();
    stage.gateway.until("the rollout has ended", |it| it.ready && it.members.iter().all(|it| it.pod != holder.pod));
    stage.survives("a rollout that was held up", 1);
    assert_eq!(uncopied.check().unwrap().broken, []);
}

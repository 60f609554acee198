//! Replicas that leave and come with warning.

use std::collections::BTreeSet;

use lab::{Json, RELEASE_NAMESPACE, Undo};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::stage::Stage;
use crate::failover::cluster::{LAB, kubectl, stop_controller};
use crate::failover::gateway::patient_bfd;
use crate::failover::report::record;
use crate::failover::scene::Scene;
use crate::failover::wait::until;
use crate::turn;

fn pod_names(stage: &Stage) -> BTreeSet<String> {
    stage.gateway.pods().iter().map(|pod| pod.name().to_owned()).collect()
}

fn until_gone(stage: &Stage, pods: &BTreeSet<String>) {
    until("the old pods are gone", || pod_names(stage).is_disjoint(pods));
    stage.gateway.until("the status knows", |status| status.members.iter().all(|member| !pods.contains(&member.pod)));
}

fn every_planned_event(stage: &mut Stage) {
    // The lab's userspace datapath loses packets whenever a port comes or goes, whoever's it is.
    for node in ["node1", "node2", "node3"] {
        stage.scene.launch(node, "", json!({"spec": {"nodeName": node}}));
    }
    stage.scene.scope.kubectl(&["wait", "--for=condition=Ready", "pod", "--all"]).unwrap();
    stage.scene.scope.kubectl(&["delete", "pod", "node1", "node2", "node3"]).unwrap();
    stage.survives("unrelated pods", 0);

    let old = pod_names(stage);
    stage.gateway.edit(&json!({"workload": {"resources": {"requests": {"cpu": "60m"}}}}));
    until_gone(stage, &old);
    let holder = stage.ready(2).remove(0);
    stage.survives("a rollout", 1);

    let node = holder.node.clone();
    let cordon = Undo::new(move || LAB.kubectl(&["uncordon", &node]).map(drop));
    let only_ours = format!("--pod-selector=postern.dev/gateway-namespace={}", stage.gateway.namespace);
    kubectl(&["drain", &holder.node, &only_ours, "--delete-emptydir-data", "--timeout=60s"]);
    until_gone(stage, &[holder.pod].into());
    cordon.now().unwrap();
    let holder = stage.ready(2).remove(0);
    stage.survives("a drain", 1);

    kubectl(&["delete", "pod", "--namespace", RELEASE_NAMESPACE, &holder.pod]);
    until_gone(stage, &[holder.pod].into());
    let holder = stage.ready(2).remove(0);
    stage.survives("a deleted pod", 1);

    let cheapest = "controller.kubernetes.io/pod-deletion-cost=-1";
    kubectl(&["annotate", "pod", "--namespace", RELEASE_NAMESPACE, &holder.pod, cheapest]);
    stage.gateway.scale(3);
    assert_eq!(stage.ready(3)[0].pod, holder.pod, "the addresses moved merely because a replica came");
    stage.survives("scaling up", 0);

    // A pod that is not ready yet would go first, whatever its cost.
    until("the Deployment knows", || stage.gateway.deployment()["status"]["readyReplicas"] == 3);
    stage.gateway.scale(2);
    until_gone(stage, &[holder.pod].into());
    stage.ready(2);
    stage.survives("scaling down", 1);
}

#[test]
fn rollouts_drains_deletions_and_scaling_break_no_flow_with_bfd_and_local_replicas() {
    let _turn = turn::alone();
    let mut stage = Stage::new(Scene::new(42), "", &json!({"bfd": patient_bfd(), "trafficPolicy": "Local"}));
    every_planned_event(&mut stage);
    record("planned_stalls_with_bfd", stage.stalls.clone());
}

#[test]
fn rollouts_drains_deletions_and_scaling_break_no_flow_without_bfd_in_a_custom_vpc() {
    let _turn = turn::alone();
    let scene = Scene::new(43);
    let (vpc, subnet) = scene.vpc();
    let mut stage = Stage::new(scene, &subnet, &json!({"vpc": vpc, "internal": {"subnet": subnet}}));
    every_planned_event(&mut stage);
    record("planned_stalls_without_bfd", stage.stalls.clone());

    // OVN goes on sending to it, and its kernel relays.
    let [holder, standby] = &stage.ready(2)[..] else { unreachable!() };
    let (_stopped, agent) = (stop_controller(), holder.net.agent());
    kill(agent, Signal::SIGSTOP).unwrap();
    let _thaw = Undo::new(move || Ok(kill(agent, Signal::SIGCONT)?));
    until("the standby holds", || standby.metric("holder") == Some(1));
    stage.survives("a frozen agent", 1);
}

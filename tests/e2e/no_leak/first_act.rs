//! Pods of every kind of workload connect as their first act, while something that routes them is away.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{
    BUSYBOX, Gateway, Json, Kind, Lab, NODES, OUTSIDE_V4, RELEASE_NAMESPACE, Scope, Undo, eventually, throughout,
    within,
};
use serde_json::{Value, json};

use super::until_event;
use crate::{
    egress::spec,
    failover::{rounds, traffic::Witness},
    resilience::{controller, operations::pause},
    turn,
};

const JOB: Kind = Kind("batch/v1", "jobs");
const DAEMON_SET: Kind = Kind("apps/v1", "daemonsets");
const STATEFUL_SET: Kind = Kind("apps/v1", "statefulsets");
/// Of the `StatefulSet`, and of the `DaemonSet`.
const RETURNING: usize = NODES.len();

struct Scene {
    lab: Lab,
    gateway: Gateway,
    witness: Witness,
    scope: Scope,
    _hasty: Undo,
}

impl Scene {
    fn new(name: &str) -> Result<Self> {
        let lab = turn::lab()?;
        let (hasty, scope) = (lab.without_arp_probing()?, lab.scope(name)?);
        let gateway = scope.gateway("exit", &spec("replicas: 2"))?;
        gateway.ready()?;
        let scene = Self { lab, gateway, witness: Witness::start(), scope, _hasty: hasty };
        let more = json!({"replicas": RETURNING, "podManagementPolicy": "Parallel"});
        scene.create(STATEFUL_SET, "stateful", &scene.template("stateful", true, true), &more)?;
        scene.until_ready("stateful", &[])?;
        Ok(scene)
    }

    /// It tries until the witness answers, so every pod is counted. `nc` alone is content with a handshake whose last
    /// packet is lost.
    fn template(&self, app: &str, in_init_container: bool, stays: bool) -> Value {
        let script =
            format!("until nc -w 2 {OUTSIDE_V4} {} </dev/null | grep -q .; do sleep 0.2; done", self.witness.port);
        let connect = json!({"name": "connect", "image": BUSYBOX, "command": ["sh", "-c", script]});
        let idle = json!({"name": "main", "image": BUSYBOX, "command": (!stays).then_some(["true"])});
        let mut spec = json!({"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false});
        spec["restartPolicy"] = if stays { "Always" } else { "Never" }.into();
        (spec["initContainers"], spec["containers"]) =
            if in_init_container { (json!([connect]), json!([idle])) } else { (json!([]), json!([connect])) };
        json!({"metadata": {"labels": {"exit": "gateway", "app": app}}, "spec": spec})
    }

    fn create(&self, kind: Kind, name: &str, template: &Value, more: &Value) -> Result<()> {
        let mut spec =
            json!({"template": template, "selector": (kind != JOB).then(|| json!({"matchLabels": {"app": name}}))});
        json_patch::merge(&mut spec, more);
        self.lab.api().create(kind, &self.scope.name, &json!({"metadata": {"name": name}, "spec": spec})).map(drop)
    }

    fn pods(&self, app: &str) -> Result<Vec<Value>> {
        self.lab.api().list(Kind::POD, &self.scope.name, &format!("app={app}"))
    }

    /// Waits until a set's pods have connected, and none of them is one of `former`.
    fn until_ready(&self, app: &str, former: &[Value]) -> Result<()> {
        eventually(&format!("the {app} pods have connected"), || {
            let is_new = |pod: &&Value| former.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"]);
            let ready =
                self.pods(app)?.iter().filter(is_new).filter(|it| it.condition("Ready")["status"] == "True").count();
            ensure!(ready == RETURNING, "{ready} have");
            Ok(())
        })
    }

    /// `fault` begins one, calls its argument to have the workloads make their pods, and ends it.
    fn run(&self, fault: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>) -> Result<()> {
        let (api, former, before) = (self.lab.api(), self.pods("stateful")?, self.witness.calls().len());
        let mut jobs = vec![("plain".to_owned(), 6, false, None), ("init".to_owned(), 3, true, None)];
        jobs.extend(NODES.map(|node| (format!("on-{}", node.name), 1, false, Some(node.name))));
        fault(&|| {
            for (name, count, in_init_container, node) in &jobs {
                let mut template = self.template(name, *in_init_container, false);
                template["spec"]["nodeName"] = json!(node);
                let count = count * rounds();
                self.create(JOB, name, &template, &json!({"completions": count, "parallelism": count}))?;
            }
            self.create(DAEMON_SET, "daemon", &self.template("daemon", true, true), &json!({}))?;
            former.iter().try_for_each(|pod| api.delete(Kind::POD, &self.scope.name, pod.name()))
        })?;
        for (name, count, _, node) in &jobs {
            within(Duration::from_mins(6), &format!("the Job {name} is done"), || {
                let status = &api.get(JOB, &self.scope.name, name)?["status"];
                ensure!(status["succeeded"] == count * rounds(), "its status is {status}");
                Ok(())
            })?;
            let strays =
                self.pods(name)?.into_iter().filter(|pod| node.is_some_and(|it| pod["spec"]["nodeName"] != it));
            assert_eq!(strays.count(), 0, "pods of {name} ran on another node");
        }
        self.until_ready("stateful", &former)?;
        self.until_ready("daemon", &[])?;
        let (calls, started) = (self.witness.calls().split_off(before), 12 * rounds() + 2 * RETURNING);
        let leaked = calls.iter().filter(|exit| NODES.iter().any(|node| node.v4() == **exit)).count();
        println!("{leaked} of {} connections of {started} pods left by a node", calls.len());
        assert!(calls.len() >= started && leaked == 0);
        // One request, where the scope would send one for each pod.
        self.scope.kubectl(&["delete", "jobs,daemonsets,statefulsets", "--all", "--wait=false"]).map(drop)
    }

    /// Long enough for a pod that is not held to start.
    fn stays_silent(&self) -> Result<()> {
        let before = self.witness.calls().len();
        throughout(Duration::from_secs(4), "no pod connects", || {
            ensure!(self.witness.calls().len() == before, "the calls are {:?}", self.witness.calls());
            Ok(())
        })
    }
}

#[test]
fn none_leaks_while_the_leaders_node_loses_power() -> Result<()> {
    let _turn = turn::quiet();
    let scene = Scene::new("power")?;
    let (lab, leader) = (&scene.lab, controller::leader(&scene.lab, "")?);
    let node = lab.api().get(Kind::POD, RELEASE_NAMESPACE, &leader)?["spec"]["nodeName"].text().to_owned();
    scene.run(|launch| {
        let (before, outage) = (scene.witness.calls().len(), lab.outage(&node)?);
        launch()?;
        controller::leader(lab, &leader)?;
        eventually("pods start without the node", || {
            ensure!(scene.witness.calls().len() > before);
            Ok(())
        })?;
        outage.now()
    })
}

#[test]
fn none_leaks_while_both_controllers_are_stopped() -> Result<()> {
    let _turn = turn::quiet();
    let scene = Scene::new("stopped")?;
    scene.run(|launch| {
        let stopped = controller::stop(&scene.lab)?;
        launch()?;
        until_event(&scene.lab, &scene.scope, "FailedCreate", "hold.postern.dev")?;
        scene.stays_silent()?;
        stopped.now()
    })
}

#[test]
fn none_leaks_while_ovns_database_is_away() -> Result<()> {
    let _turn = turn::quiet();
    let scene = Scene::new("database")?;
    scene.run(|launch| {
        let (cut, outage) = (scene.lab.without_northbound()?, scene.lab.outage("ovn-nb")?);
        launch()?;
        until_event(&scene.lab, &scene.scope, "HeldUntilRouted", "northbound database is unreachable")?;
        // kube-ovn finds it again first, and makes the ports. The real one may have given up meanwhile.
        outage.now()?;
        scene.lab.restart_kube_ovn()?;
        eventually("the pods have addresses", || {
            let pods = scene.pods("plain")?;
            ensure!(!pods.is_empty() && pods.iter().all(|it| it.annotation("ovn.kubernetes.io/allocated") == "true"));
            Ok(())
        })?;
        scene.stays_silent()?;
        cut.now()
    })
}

#[test]
fn none_leaks_while_the_gateway_is_paused() -> Result<()> {
    let _turn = turn::quiet();
    let scene = Scene::new("paused")?;
    scene.run(|launch| {
        let paused = pause(&scene.lab, &scene.gateway)?;
        launch()?;
        until_event(&scene.lab, &scene.scope, "HeldUntilRouted", "selects it, and is paused")?;
        scene.stays_silent()?;
        paused.now()
    })
}

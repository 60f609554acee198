//! What Kubernetes, kube-ovn, the kubelets and the agents make of a gateway's Deployment.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use agent::settings::Settings;
use postern::{
    api::{
        Key,
        gateway::{LABEL, NAMESPACE_LABEL, REPORT},
        views::{Deployment, Pod, ReplicaSet},
    },
    runtime::step::Time,
};
use serde_json::{Value, json};

use crate::{
    api_server::{ApiServer, NODES},
    ovn::Ovn,
};

const POOL: &str = "external.kube-system.kubernetes.io/ip_pool";
const STARTING: Duration = Duration::from_millis(300);
const STOPPING: Duration = Duration::from_secs(2);
/// How long Kubernetes takes to call a silent node NotReady.
const NODE_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default)]
pub struct ModelNode {
    pub is_off: bool,
    pub kubelet_stopped: Option<Time>,
    /// A kubelet that has restarted calls its containers unready until then.
    pub probing_until: Time,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub struct ModelPod {
    pub gateway: Key,
    owner: String,
    template: Value,
    pub node: Option<usize>,
    /// The last byte of its internal address, and of its external one.
    pub host: u8,
    pub exit: Option<u8>,
    ready_at: Time,
    gone_at: Option<Time>,
    /// As its kubelet last reported.
    is_ready: bool,
    speaks_bfd: bool,
    pub is_agent_broken: bool,
    /// Whether the controller has ever had a reason, besides its node's condition, to take it out.
    pub was_troubled: bool,
    pub was_on_unready_node: bool,
    /// Whether its readiness gate has ever been open.
    pub has_served: bool,
}

impl ModelPod {
    pub fn address(&self) -> IpAddr {
        IpAddr::from([10, 16, 9, self.host])
    }

    pub fn works(&self) -> bool {
        self.is_ready && self.gone_at.is_none()
    }
}

#[derive(Default)]
pub struct Workloads {
    pub nodes: [ModelNode; 3],
    pub pods: BTreeMap<Key, ModelPod>,
    /// The gateways that at some time had no source, and so needed no next hop.
    pub without_sources: BTreeSet<Key>,
    serial: u32,
}

fn owned_by(uid: &str) -> Value {
    json!([{"uid": uid, "controller": true}])
}

impl Workloads {
    /// One round of every controller. Returns when time alone will next change something.
    pub fn advance(&mut self, api: &mut ApiServer, ovn: &mut Ovn, now: Time) -> Option<Time> {
        for (name, node) in NODES.into_iter().zip(self.nodes) {
            let is_ready = node.kubelet_stopped.is_none_or(|since| now < since + NODE_GRACE);
            if api.cluster.nodes.named(name).unwrap().ready != is_ready {
                api.node(name, is_ready);
            }
        }
        collect_garbage(api);
        for key in api.cluster.deployments.keys().cloned().collect::<Vec<_>>() {
            self.scale(&key, api, ovn, now);
        }
        for key in self.pods.keys().cloned().collect::<Vec<_>>() {
            self.run_pod(&key, api, ovn, now);
        }
        let is_alive = |pod: &&ModelPod| pod.node.is_some_and(|node| !self.nodes[node].is_off) && !pod.is_agent_broken;
        ovn.answering =
            self.pods.values().filter(is_alive).filter(|pod| pod.speaks_bfd).map(ModelPod::address).collect();

        let of_pods = self.pods.values().flat_map(|pod| [Some(pod.ready_at), pod.gone_at]);
        let of_nodes = self
            .nodes
            .iter()
            .flat_map(|it| [Some(it.probing_until), it.kubelet_stopped.map(|since| since + NODE_GRACE)]);
        of_pods.chain(of_nodes).flatten().filter(|due| *due > now).min()
    }

    pub fn delete(&mut self, key: &Key, api: &mut ApiServer, now: Time) {
        if let Some(pod) = self.pods.get_mut(key).filter(|pod| pod.gone_at.is_none()) {
            (pod.gone_at, pod.was_troubled) = (Some(now + STOPPING), true);
            api.terminate::<Pod>(&key.to_string());
        }
    }

    /// The Deployment controller, with one ReplicaSet for all templates.
    fn scale(&mut self, key: &Key, api: &mut ApiServer, ovn: &mut Ovn, now: Time) {
        let (name, metadata) = (key.to_string(), api.cluster.deployments.get(key).unwrap().metadata.clone());
        if api.cluster.replica_sets.get(key).is_none() {
            api.patch::<ReplicaSet>(&name, &json!({"metadata": {"ownerReferences": owned_by(&metadata.uid)}}));
        }
        let owner = api.cluster.replica_sets.get(key).unwrap().metadata.uid.clone();
        let spec = &api.get::<Deployment>(&name)["spec"];
        let (wanted, template) = (usize::try_from(spec["replicas"].as_u64().unwrap()).unwrap(), &spec["template"]);
        let is_available = |key: &Key, pod: &ModelPod| {
            pod.is_ready && api.cluster.pods.get(key).is_some_and(|it| it.gateway.as_ref().unwrap().serving)
        };
        let live = self.pods.iter().filter(|(_, pod)| pod.owner == owner && pod.gone_at.is_none());
        // The least useful first.
        let mut live: Vec<_> =
            live.map(|(key, pod)| (is_available(key, pod), pod.template == *template, key.clone())).collect();
        live.sort();
        let (available, updated) = (live.iter().filter(|it| it.0).count(), live.iter().filter(|it| it.1).count());
        let outdated =
            live.iter().find(|(is_available, is_updated, _)| !is_updated && (!is_available || available == wanted));
        let status = json!({
            "observedGeneration": metadata.generation, "replicas": live.len(), "updatedReplicas": updated,
            "availableReplicas": available, "unavailableReplicas": wanted.saturating_sub(available),
        });
        let (is_reported, template) =
            (api.get::<Deployment>(&name)["status"] == status, (live.len() < wanted).then(|| template.clone()));
        if let Some(template) = template {
            let label = |name| metadata.labels.get(name).unwrap_or(&key.namespace);
            self.create((&Key::new(label(NAMESPACE_LABEL), label(LABEL)), &key.namespace), owner, template, api, ovn);
        } else if let Some((.., surplus)) = live.first().filter(|_| live.len() > wanted).or(outdated) {
            self.delete(surplus, api, now);
        } else if !is_reported {
            api.patch::<Deployment>(&name, &json!({"status": status}));
        }
    }

    /// kube-ovn gives a pod its port before the pod has a node, and reuses addresses at once.
    fn create(
        &mut self,
        (gateway, namespace): (&Key, &str),
        owner: String,
        template: Value,
        api: &mut ApiServer,
        ovn: &mut Ovn,
    ) {
        self.serial += 1;
        let key = Key::new(namespace, format!("{}-{}", gateway.name, self.serial));
        let host = (10..u8::MAX).find(|host| self.pods.values().all(|pod| pod.host != *host)).unwrap();
        let metadata = json!({
            "labels": template["metadata"]["labels"], "ownerReferences": owned_by(&owner),
            "annotations": {"ovn.kubernetes.io/ip_address": format!("10.16.9.{host}")},
        });
        let unscheduled =
            json!({"type": "PodScheduled", "status": "False", "message": "no node or no address is free"});
        api.patch::<Pod>(&key.to_string(), &json!({"metadata": metadata, "status": {"conditions": [unscheduled]}}));
        ovn.add_port(&format!("{}.{}", key.name, key.namespace), "ovn-default", &format!("10.16.9.{host}"), None);
        self.pods.insert(key, ModelPod { gateway: gateway.clone(), owner, template, host, ..ModelPod::default() });
    }

    fn schedule(&mut self, key: &Key, api: &mut ApiServer, now: Time) {
        let pod = &self.pods[key];
        let is_free =
            |node: &usize| !self.pods.values().any(|other| other.owner == pod.owner && other.node == Some(*node));
        let ready = (0..3)
            .map(|at| (at + usize::from(pod.host)) % 3)
            .filter(|node| api.cluster.nodes.named(NODES[*node]).unwrap().ready);
        let exits: Vec<u8> = match pod.template["metadata"]["annotations"][POOL].as_str() {
            Some(pool) => pool.split(';').map(|address| address.rsplit('.').next().unwrap().parse().unwrap()).collect(),
            None => vec![100 + pod.host],
        };
        let exit = exits.into_iter().find(|exit| self.pods.values().all(|other| other.exit != Some(*exit)));
        let Some((node, exit)) = ready.into_iter().find(is_free).zip(exit) else { return };
        let networks = json!([{"name": "kube-system/external", "ips": [format!("198.51.100.{exit}")]}]).to_string();
        let placed = json!({
            "metadata": {"annotations": {"k8s.v1.cni.cncf.io/network-status": networks}},
            "spec": {"nodeName": NODES[node]},
            "status": {"conditions": [], "containerStatuses": [{"name": "agent", "state": {"running": {}}}]},
        });
        api.patch::<Pod>(&key.to_string(), &placed);
        self.pods
            .entry(key.clone())
            .and_modify(|pod| (pod.node, pod.exit, pod.ready_at) = (Some(node), Some(exit), now + STARTING));
    }

    /// The kubelet and the agent.
    fn run_pod(&mut self, key: &Key, api: &mut ApiServer, ovn: &mut Ovn, now: Time) {
        let node = self.pods[key].node.map(|node| self.nodes[node]);
        let has_stopped =
            self.pods[key].gone_at.is_some_and(|at| now >= at) && node.is_none_or(|it| it.kubelet_stopped.is_none());
        let Some(seen) = api.cluster.pods.get(key).and_then(|pod| pod.gateway.clone()).filter(|_| !has_stopped) else {
            api.remove::<Pod>(&key.to_string());
            ovn.remove_port(&format!("{}.{}", key.name, key.namespace));
            self.pods.remove(key);
            return;
        };
        if api.cluster.replica_sets.iter().all(|(_, set)| set.metadata.uid != seen.owner) {
            return self.delete(key, api, now);
        }
        let Some(node) = node else { return self.schedule(key, api, now) };
        let pod = self.pods.get_mut(key).unwrap();
        pod.has_served |= seen.serving;
        pod.was_on_unready_node |= !api.cluster.nodes.named(&seen.node).unwrap().ready;
        pod.was_troubled |= pod.is_agent_broken || node.is_off || seen.disrupted;
        if node.kubelet_stopped.is_none() {
            let settings = serde_json::from_str::<Settings>(&seen.settings).ok().filter(|_| now >= pod.ready_at);
            let speaks_bfd = settings.as_ref().is_some_and(|settings| settings.bfd.is_some());
            pod.was_troubled |= std::mem::replace(&mut pod.speaks_bfd, speaks_bfd) && !speaks_bfd;
            pod.is_ready = settings.is_some() && !pod.is_agent_broken && now >= node.probing_until;
            let filter = settings.and_then(|settings| settings.filter).map(|filter| filter.digest());
            if seen.report.as_ref().and_then(|report| report.filter) != filter {
                let annotations = json!({REPORT: json!({"filter": filter}).to_string()});
                api.patch::<Pod>(&key.to_string(), &json!({"metadata": {"annotations": annotations}}));
            }
            if seen.ready != pod.is_ready {
                api.condition(&key.to_string(), "ContainersReady", pod.is_ready);
            }
        }
    }
}

fn collect_garbage(api: &mut ApiServer) {
    let cluster = &api.cluster;
    let is_owned = |key: &Key, owner| cluster.deployments.get(key).is_some_and(|it| Some(&*it.metadata.uid) == owner);
    let sets = cluster.replica_sets.iter().filter(|(key, set)| !is_owned(key, set.metadata.controller()));
    for name in sets.map(|(key, _)| key.to_string()).collect::<Vec<_>>() {
        api.remove::<ReplicaSet>(&name);
    }
}

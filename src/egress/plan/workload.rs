//! A gateway's Deployment and PodDisruptionBudget.
//!
//! The pod template holds nothing about sources, destinations or BFD, so that editing those restarts no pod.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    image::{self, Image},
    names,
    site::Site,
};
use crate::{
    agent::settings::{FILE, METRICS_PORT, RUN_DIR},
    api::{
        Key, View,
        gateway::{
            LABEL, SETTINGS,
            v2::{AntiAffinity, Gateway},
        },
        views::{Budget, Deployment, SERVING},
    },
    egress::spec::{Addresses, Spec},
};

/// On each object: a hash of what was applied, which tells when a field that we once set must go.
pub const APPLIED: &str = "postern.dev/applied";

/// The installation's settings for all gateway pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Agent {
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub priority_class: Option<String>,
    pub labels: BTreeMap<String, String>,
}

pub struct Blueprint<'a> {
    pub gateway: &'a Key,
    pub uid: &'a str,
    pub name: &'a str,
    pub spec: &'a Spec,
    pub site: &'a Site,
    pub agent: &'a Agent,
    pub image: Image,
}

impl Blueprint<'_> {
    pub fn deployment(&self) -> Value {
        let mut labels = self.agent.labels.clone();
        labels.insert(LABEL.into(), names::label(&self.gateway.name));
        let mut deployment = self.object::<Deployment>(&json!({
            "replicas": self.spec.replicas,
            "revisionHistoryLimit": 2,
            "selector": self.selector(),
            // A surge would need a spare address and a spare node.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "template": {"metadata": {"labels": labels, "annotations": self.annotations()}, "spec": self.pod()},
        }));
        deployment["metadata"]["labels"][image::STATE] = self.image.state.into();
        deployment["metadata"]["labels"][image::HASH] = image::hash(&self.image.name).into();
        deployment
    }

    pub fn budget(&self) -> Value {
        self.object::<Budget>(&json!({
            "maxUnavailable": 1,
            "selector": self.selector(),
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }))
    }

    fn object<T: View>(&self, spec: &Value) -> Value {
        json!({
            "apiVersion": T::KIND.api_version(),
            "kind": T::KIND.name,
            "metadata": {
                "name": self.name,
                "namespace": self.gateway.namespace,
                "labels": {
                    LABEL: names::label(&self.gateway.name),
                    APPLIED: names::hash(&spec.to_string(), 8),
                    "app.kubernetes.io/managed-by": "postern",
                },
                "ownerReferences": [{
                    "apiVersion": Gateway::KIND.api_version(),
                    "kind": Gateway::KIND.name,
                    "name": self.gateway.name,
                    "uid": self.uid,
                    "controller": true,
                    "blockOwnerDeletion": true,
                }],
            },
            "spec": spec,
        })
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": {LABEL: names::label(&self.gateway.name)}})
    }

    /// What kube-ovn and Multus read.
    fn annotations(&self) -> BTreeMap<String, String> {
        let Self { spec, site, .. } = self;
        let attachments = site.internal.iter().chain([&site.external]).map(|provider| provider.attachment.to_string());
        let mut annotations =
            BTreeMap::from([("k8s.v1.cni.cncf.io/networks".to_owned(), attachments.collect::<Vec<_>>().join(","))]);
        let inside = site.internal.as_ref().map_or_else(|| "ovn".into(), ToString::to_string);
        let mut set =
            |provider: &str, name, value| annotations.insert(format!("{provider}.kubernetes.io/{name}"), value);
        for (provider, side) in [(&inside, &spec.internal), (&site.external.to_string(), &spec.external)] {
            set(provider, "logical_switch", side.subnet.clone());
            // The pod sends from other hosts' addresses.
            set(provider, "port_security", "false".into());
            match &side.addresses {
                Addresses::Any => None,
                Addresses::Pool(pool) => set(provider, "ip_pool", pool.clone()),
                Addresses::Static(pods) => {
                    let entry = |pod: &Vec<_>| pod.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
                    set(provider, "ip_pool", pods.iter().map(entry).collect::<Vec<_>>().join(";"))
                }
            };
        }
        // The limits sit on the internal port, where traffic that enters the VPC is the pod's egress.
        for (name, rate) in [("egress_rate", spec.workload.ingress_mbps), ("ingress_rate", spec.workload.egress_mbps)] {
            if let Some(rate) = rate {
                set(&inside, name, rate.to_string());
            }
        }
        annotations
    }

    fn pod(&self) -> Value {
        let (settings_dir, settings_file) = FILE.rsplit_once('/').unwrap_or_default();
        // No CPU limit: a throttled agent misses BFD deadlines.
        let modest = json!({"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}});
        let resources = self.spec.workload.resources.as_ref().map_or(modest, |resources| json!(resources));
        let mut pod = json!({
            "affinity": self.affinity(),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "readinessGates": [{"conditionType": SERVING}],
            // Capabilities reach a container's process only if it is root.
            "securityContext": {"runAsUser": 0, "seccompProfile": {"type": "RuntimeDefault"}},
            "initContainers": [{
                "name": "init",
                "image": self.image.name,
                "command": ["postern", "agent", "init"],
                "resources": resources,
                "securityContext": {"privileged": true, "readOnlyRootFilesystem": true},
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }],
            "containers": [{
                "name": "agent",
                "image": self.image.name,
                "command": ["postern", "agent"],
                "ports": [{"name": "metrics", "containerPort": METRICS_PORT, "protocol": "TCP"}],
                "resources": resources,
                "readinessProbe": {
                    "exec": {"command": ["postern", "agent", "ready"]},
                    "periodSeconds": 2,
                    "timeoutSeconds": 5,
                    "failureThreshold": 2,
                },
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]},
                    "readOnlyRootFilesystem": true,
                },
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [
                    {"name": "settings", "mountPath": settings_dir, "readOnly": true},
                    {"name": "run", "mountPath": RUN_DIR},
                ],
            }],
            "volumes": [
                {"name": "settings", "downwardAPI": {"items": [{
                    "path": settings_file,
                    "fieldRef": {"apiVersion": "v1", "fieldPath": format!("metadata.annotations['{SETTINGS}']")},
                }]}},
                {"name": "run", "emptyDir": {}},
            ],
        });
        if !self.spec.workload.tolerations.is_empty() {
            pod["tolerations"] = json!(self.spec.workload.tolerations);
        }
        if !self.agent.pull_secrets.is_empty() {
            pod["imagePullSecrets"] = self.agent.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        }
        if let Some(class) = &self.agent.priority_class {
            pod["priorityClassName"] = class.as_str().into();
        }
        pod
    }

    fn affinity(&self) -> Value {
        let apart = json!({"labelSelector": self.selector(), "topologyKey": "kubernetes.io/hostname"});
        let mut affinity = json!({"podAntiAffinity": match self.spec.workload.anti_affinity {
            AntiAffinity::Required => json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]}),
            AntiAffinity::Preferred => {
                json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]})
            }
        }});
        if let nodes @ [_, ..] = self.spec.workload.nodes.as_slice() {
            affinity["nodeAffinity"] =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": nodes}});
        }
        affinity
    }
}

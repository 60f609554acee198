//! A gateway pod. It holds nothing about sources, BFD, peers, or which the destinations and the egress addresses are, so
//! that editing those restarts no pod.

use std::collections::BTreeMap;

use agent::settings::{FILE, METRICS_PORT, PASSWORDS_DIR, RUN_DIR};
use k8s_openapi::{
    api::core::v1::{
        Affinity, Capabilities, Container, ContainerPort, DownwardAPIVolumeFile, DownwardAPIVolumeSource,
        EmptyDirVolumeSource, ExecAction, KeyToPath, LocalObjectReference, NodeAffinity, NodeSelector,
        ObjectFieldSelector, PodAffinityTerm, PodAntiAffinity, PodReadinessGate, PodSecurityContext, PodSpec,
        PodTemplateSpec, Probe, ProjectedVolumeSource, ResourceRequirements, SeccompProfile, SecretProjection,
        SecretVolumeSource, SecurityContext, Volume, VolumeMount, VolumeProjection, WeightedPodAffinityTerm,
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
    },
};

use crate::{
    api::{
        gateway::{AGENT_CONTAINER, ELECTS_LABEL, SETTINGS, v2::AntiAffinity},
        views::{AgentConfig, SERVING, SigningKey},
    },
    egress::{
        resolve::ResolvedNetworks,
        spec::{Addresses, Bgp, Spec},
    },
};

const KEY_DIR: &str = "/etc/postern-key";
const KEY_FILE: &str = "key";

pub struct PodTemplate<'a> {
    pub spec: &'a Spec,
    pub networks: &'a ResolvedNetworks,
    pub agent: &'a AgentConfig,
    /// Selects the gateway's pods.
    pub selector: &'a LabelSelector,
    pub key_secret: &'a str,
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

fn unless_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

impl PodTemplate<'_> {
    pub fn build(&self) -> PodTemplateSpec {
        let mut labels = self.agent.labels.clone();
        labels.extend(self.selector.match_labels.clone().unwrap_or_default());
        labels.extend(self.elects().then(|| (ELECTS_LABEL.into(), "true".into())));
        let metadata =
            ObjectMeta { labels: Some(labels), annotations: Some(self.annotations()), ..ObjectMeta::default() };
        PodTemplateSpec { metadata: Some(metadata), spec: Some(self.pod()) }
    }

    fn elects(&self) -> bool {
        !self.spec.egress_ips.is_empty()
    }

    fn key_volume(&self) -> Option<Volume> {
        let item = KeyToPath { key: SigningKey::FOR_AGENTS.into(), path: KEY_FILE.into(), mode: None };
        let secret = SecretVolumeSource {
            secret_name: Some(self.key_secret.into()),
            items: Some(vec![item]),
            ..SecretVolumeSource::default()
        };
        self.key_flag().map(|_| Volume { name: "key".into(), secret: Some(secret), ..Volume::default() })
    }

    /// An agent that knows no egress addresses, or no names, refuses the flag. It would ignore those settings.
    fn key_flag(&self) -> Option<&'static str> {
        self.elects().then_some("--key-file").or((!self.spec.names().is_empty()).then_some("--names-key-file"))
    }

    /// The pod starts without them, so that its agent can say which is missing.
    fn passwords_volume(&self) -> Option<Volume> {
        let Some(Bgp::Own(_, secrets)) = &self.spec.bgp else { return None };
        let source = |(file, (name, key)): (&String, &(String, String))| {
            let items = Some(vec![KeyToPath { key: key.clone(), path: file.clone(), mode: None }]);
            let secret = Some(SecretProjection { name: name.clone(), items, optional: Some(true) });
            VolumeProjection { secret, ..VolumeProjection::default() }
        };
        let projected = ProjectedVolumeSource {
            sources: Some(unless_empty(secrets.iter().map(source).collect())?),
            default_mode: None,
        };
        Some(Volume { name: "passwords".into(), projected: Some(projected), ..Volume::default() })
    }

    /// What kube-ovn and Multus read.
    fn annotations(&self) -> BTreeMap<String, String> {
        let Self { spec, networks, .. } = self;
        let attachments =
            networks.internal.iter().chain([&networks.external]).map(|provider| provider.attachment.to_string());
        let mut annotations =
            BTreeMap::from([("k8s.v1.cni.cncf.io/networks".to_owned(), attachments.collect::<Vec<_>>().join(","))]);
        let inside = networks.internal.as_ref().map_or_else(|| "ovn".into(), ToString::to_string);
        let mut set =
            |provider: &str, name, value| annotations.insert(format!("{provider}.kubernetes.io/{name}"), value);
        for (provider, side) in [(&inside, &spec.internal), (&networks.external.to_string(), &spec.external)] {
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

    fn pod(&self) -> PodSpec {
        let (_, settings_file) = FILE.rsplit_once('/').unwrap_or_default();
        let field = ObjectFieldSelector {
            api_version: Some("v1".into()),
            field_path: format!("metadata.annotations['{SETTINGS}']"),
        };
        let settings = DownwardAPIVolumeFile {
            path: settings_file.into(),
            field_ref: Some(field),
            ..DownwardAPIVolumeFile::default()
        };
        let settings = DownwardAPIVolumeSource { items: Some(vec![settings]), default_mode: None };
        let privileged = SecurityContext { privileged: Some(true), ..SecurityContext::default() };
        let pull_secrets = self.agent.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
        let volumes = [
            Volume { name: "settings".into(), downward_api: Some(settings), ..Volume::default() },
            Volume { name: "run".into(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() },
        ];
        PodSpec {
            affinity: Some(self.affinity()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            readiness_gates: Some(vec![PodReadinessGate { condition_type: SERVING.into() }]),
            security_context: Some(PodSecurityContext {
                // Capabilities reach a container's process only if it is root.
                run_as_user: Some(0),
                seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
                ..PodSecurityContext::default()
            }),
            init_containers: Some(vec![self.container("init", &["postern", "agent", "init"], privileged)]),
            containers: vec![self.agent_container()],
            volumes: Some(volumes.into_iter().chain(self.key_volume()).chain(self.passwords_volume()).collect()),
            tolerations: unless_empty(self.spec.workload.tolerations.clone()),
            image_pull_secrets: unless_empty(pull_secrets.collect()),
            priority_class_name: self.agent.priority_class.clone(),
            ..PodSpec::default()
        }
    }

    fn container(&self, name: &str, command: &[&str], security: SecurityContext) -> Container {
        let quantities = |all: &[(&str, &str)]| {
            Some(all.iter().map(|(name, it)| ((*name).into(), Quantity((*it).into()))).collect())
        };
        // No CPU limit: a throttled agent misses BFD deadlines.
        let modest = || ResourceRequirements {
            requests: quantities(&[("cpu", "50m"), ("memory", "32Mi")]),
            limits: quantities(&[("memory", "256Mi")]),
            claims: None,
        };
        Container {
            name: name.into(),
            image: Some(self.agent.image.clone()),
            command: Some(words(command)),
            args: self.key_flag().map(|flag| vec![format!("{flag}={KEY_DIR}/{KEY_FILE}")]),
            resources: Some(self.spec.workload.resources.clone().unwrap_or_else(modest)),
            security_context: Some(SecurityContext { read_only_root_filesystem: Some(true), ..security }),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..Container::default()
        }
    }

    fn agent_container(&self) -> Container {
        let (settings_dir, _) = FILE.rsplit_once('/').unwrap_or_default();
        let security = SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities {
                drop: Some(words(&["ALL"])),
                add: Some(words(&["NET_ADMIN", "NET_RAW"])),
            }),
            ..SecurityContext::default()
        };
        let mount = |name: &str, path: &str, read_only| VolumeMount {
            name: name.into(),
            mount_path: path.into(),
            read_only,
            ..VolumeMount::default()
        };
        let mut mounts = vec![mount("settings", settings_dir, Some(true)), mount("run", RUN_DIR, None)];
        mounts.extend(self.key_volume().map(|it| mount(&it.name, KEY_DIR, Some(true))));
        mounts.extend(self.passwords_volume().map(|it| mount(&it.name, PASSWORDS_DIR, Some(true))));
        Container {
            ports: Some(vec![ContainerPort {
                name: Some("metrics".into()),
                container_port: METRICS_PORT.into(),
                protocol: Some("TCP".into()),
                ..ContainerPort::default()
            }]),
            readiness_probe: Some(Probe {
                exec: Some(ExecAction { command: Some(words(&["postern", "agent", "ready"])) }),
                period_seconds: Some(2),
                timeout_seconds: Some(5),
                failure_threshold: Some(2),
                ..Probe::default()
            }),
            volume_mounts: Some(mounts),
            ..self.container(AGENT_CONTAINER, &["postern", "agent"], security)
        }
    }

    fn affinity(&self) -> Affinity {
        let apart = PodAffinityTerm {
            label_selector: Some(self.selector.clone()),
            topology_key: "kubernetes.io/hostname".into(),
            ..PodAffinityTerm::default()
        };
        let (required, preferred) = match self.spec.workload.anti_affinity {
            AntiAffinity::Required => (Some(vec![apart]), None),
            AntiAffinity::Preferred => {
                (None, Some(vec![WeightedPodAffinityTerm { weight: 100, pod_affinity_term: apart }]))
            }
        };
        Affinity {
            pod_anti_affinity: Some(PodAntiAffinity {
                required_during_scheduling_ignored_during_execution: required,
                preferred_during_scheduling_ignored_during_execution: preferred,
            }),
            node_affinity: unless_empty(self.spec.workload.nodes.clone()).map(|node_selector_terms| NodeAffinity {
                required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms }),
                ..NodeAffinity::default()
            }),
            pod_affinity: None,
        }
    }
}

//! A gateway's Deployment and PodDisruptionBudget.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{self as apps, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::PodTemplateSpec,
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{GatewayWrite, pod_template::PodTemplate};
use crate::{
    api::{
        Cluster, Kind, Meta, View,
        gateway::{AGENT_CONFIG, AGENT_IMAGE, UID_LABEL, v2::Gateway},
        hash,
        views::{AgentConfig, Budget, Deployment},
    },
    egress::{
        index::{AgentChoice, ClusterIndex, Workloads},
        names::{self, MANAGED_BY},
        resolve::{ResolvedGateway, ResolvedNetworks},
    },
};

/// On each object: a hash of the spec that was applied.
const APPLIED: &str = "postern.dev/applied";

/// The generations that the last applies left. What the API server made of an apply cannot be foreseen, as a mutating
/// webhook may change anything. So an object is as wanted if it has the hash of what we would apply, and this generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generations {
    pub deployment: i64,
    pub budget: i64,
}

impl Generations {
    pub fn stored(gateway: &Gateway) -> Self {
        let last = gateway.status.as_ref().map(|status| &status.last_applied);
        last.map(|it| Self { deployment: it.deployment_generation, budget: it.budget_generation }).unwrap_or_default()
    }
}

pub struct WorkloadBuilder<'a> {
    gateway: &'a ResolvedGateway,
    workloads: Workloads<'a>,
    networks: &'a ResolvedNetworks,
    /// `None` while the pods wait for their turn to move.
    agent: Option<AgentChoice>,
    selector: LabelSelector,
    key_secret: &'a str,
}

impl<'a> WorkloadBuilder<'a> {
    /// `None` unless the gateway's spec can be followed.
    pub fn new(gateway: &'a ResolvedGateway, index: &'a ClusterIndex, cluster: &'a Cluster) -> Option<Self> {
        let (workloads, (_, networks)) = Workloads::of(gateway, cluster).zip(gateway.active_spec())?;
        let match_labels = Some(names::pod_labels(&gateway.key).map(|(name, value)| (name.into(), value)).into());
        let (agent, selector) =
            (index.upgrades.choice(&gateway.key, workloads), LabelSelector { match_labels, match_expressions: None });
        Some(Self { gateway, workloads, networks, agent, selector, key_secret: &index.config.admit.key_secret })
    }

    /// The Deployment and the budget, unless the pods wait for their turn to move.
    pub fn objects(&self) -> Option<[Value; 2]> {
        Some([json!(self.deployment(self.agent.as_ref()?)), json!(self.budget())])
    }

    /// A pod as the Deployment would make it with `agent`, for a dry run.
    pub fn pod(&self, agent: &AgentConfig) -> Value {
        let template = self.template(agent);
        // A refusal quotes the name, and a generated one would change the status at every try.
        let name = Some(format!("{}-dry-run", self.gateway.workload.name));
        let metadata = ObjectMeta { name, ..template.metadata.unwrap_or_default() };
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.spec})
    }

    /// An apply for each of the two that is not as wanted, and the next step of a move.
    pub fn writes(&self, cluster: &Cluster, applied: Generations) -> Vec<GatewayWrite> {
        let Workloads { spec, current, previous, .. } = self.workloads;
        // One more pod goes only when the successors of the others serve.
        let has_successors = current.is_some_and(|it| it.is_complete_with(self.replicas()));
        let scale = previous.and_then(|previous| {
            let replicas = match self.agent {
                None => spec.replicas.into(),
                Some(_) => (previous.replicas - i32::from(has_successors)).clamp(0, spec.replicas.into()),
            };
            GatewayWrite::scale(previous, replicas)
        });
        let Some(agent) = &self.agent else { return Vec::from_iter(scale) };
        let (key, deployment, budget) = (&self.gateway.workload, self.deployment(agent), self.budget());
        let present =
            [cluster.deployments.get(key).map(|it| &it.metadata), cluster.budgets.get(key).map(|it| &it.metadata)];
        let writes = [
            self.apply(Deployment::KIND, (&deployment, &deployment.metadata), present[0], applied.deployment),
            self.apply(Budget::KIND, (&budget, &budget.metadata), present[1], applied.budget),
            scale,
        ];
        writes.into_iter().flatten().collect()
    }

    fn apply(
        &self,
        kind: Kind,
        (object, wanted): (&impl Serialize, &ObjectMeta),
        present: Option<&Meta>,
        generation: i64,
    ) -> Option<GatewayWrite> {
        let ours = present.filter(|present| self.gateway.owns(present));
        // That of an earlier gateway of this name is about to be deleted. Its pods may have addresses that this one may not.
        let is_leftover = ours.is_none() && present.is_some_and(|it| it.labels.get(MANAGED_BY.0) == Some(MANAGED_BY.1));
        let has_labels = |present: &Meta| {
            wanted.labels.iter().flatten().all(|(name, value)| present.labels.get(name) == Some(value))
        };
        let is_applied = ours.is_some_and(|present| present.generation == generation && has_labels(present));
        (!is_applied && !is_leftover).then(|| GatewayWrite::Apply {
            kind,
            object: json!(object),
            known: ours.is_some(),
        })
    }

    /// Those that the previous Deployment does not have. A surge would need a spare address.
    fn replicas(&self) -> i32 {
        (i32::from(self.workloads.spec.replicas) - self.workloads.previous.map_or(0, |previous| previous.replicas))
            .max(0)
    }

    fn template(&self, agent: &AgentConfig) -> PodTemplateSpec {
        let Self { workloads, networks, selector, key_secret, .. } = self;
        PodTemplate { spec: workloads.spec, networks, agent, selector, key_secret }.build()
    }

    fn deployment(&self, agent: &AgentChoice) -> apps::Deployment {
        // A surge would need a spare address and a spare node.
        let one_by_one = RollingUpdateDeployment {
            max_surge: Some(IntOrString::Int(0)),
            max_unavailable: Some(IntOrString::Int(1)),
        };
        let spec = DeploymentSpec {
            replicas: Some(self.replicas()),
            revision_history_limit: Some(2),
            selector: self.selector.clone(),
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(one_by_one),
            }),
            template: self.template(&agent.config),
            ..DeploymentSpec::default()
        };
        let mut metadata = self.metadata(&spec);
        metadata.labels.get_or_insert_default().extend([agent.label()]);
        metadata.annotations = Some(BTreeMap::from([
            (AGENT_IMAGE.into(), agent.config.image.clone()),
            (AGENT_CONFIG.into(), json!(agent.config).to_string()),
        ]));
        apps::Deployment { metadata, spec: Some(spec), status: None }
    }

    fn budget(&self) -> PodDisruptionBudget {
        let spec = PodDisruptionBudgetSpec {
            max_unavailable: Some(IntOrString::Int(1)),
            selector: Some(self.selector.clone()),
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
            ..PodDisruptionBudgetSpec::default()
        };
        PodDisruptionBudget { metadata: self.metadata(&spec), spec: Some(spec), status: None }
    }

    fn metadata(&self, spec: &impl Serialize) -> ObjectMeta {
        let ResolvedGateway { key, version, workload, .. } = self.gateway;
        let own = [
            (UID_LABEL, version.uid.clone()),
            (APPLIED, hash(&serde_json::to_string(spec).unwrap_or_default(), 8)),
            (MANAGED_BY.0, MANAGED_BY.1.into()),
        ];
        ObjectMeta {
            name: Some(workload.name.clone()),
            namespace: Some(workload.namespace.clone()),
            labels: Some(
                names::pod_labels(key).into_iter().chain(own).map(|(name, value)| (name.into(), value)).collect(),
            ),
            ..ObjectMeta::default()
        }
    }
}

/// The deletion of each object that a gateway still has.
pub fn deletions(gateway: &ResolvedGateway, cluster: &Cluster) -> Vec<GatewayWrite> {
    let budgets = gateway.workload_keys().filter_map(|key| Some((Budget::KIND, &cluster.budgets.get(key)?.metadata)));
    let all = gateway.deployments(cluster).map(|it| (Deployment::KIND, &it.metadata)).chain(budgets);
    let staying = all.filter(|(_, object)| gateway.owns(object) && object.deletion_timestamp.is_none());
    staying.map(|(kind, object)| GatewayWrite::Delete { kind, key: object.key(), uid: object.uid.clone() }).collect()
}

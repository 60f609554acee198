//! A gateway's Deployment and PodDisruptionBudget.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{self as apps, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
        util::intstr::IntOrString,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{GatewayWrite, pod_template::PodTemplate};
use crate::{
    api::{
        Cluster, Kind, Meta, View,
        gateway::{AGENT_CONFIG, AGENT_IMAGE, LABEL, v2::Gateway},
        hash,
        views::{AgentConfig, Budget, Deployment},
    },
    egress::{
        index::{AgentChoice, ClusterIndex},
        names,
        resolve::{ResolvedGateway, ResolvedNetworks},
        spec::Spec,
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
    spec: &'a Spec,
    networks: &'a ResolvedNetworks,
    agent: AgentChoice,
    selector: LabelSelector,
}

impl<'a> WorkloadBuilder<'a> {
    /// `None` unless the gateway's spec can be followed.
    pub fn new(gateway: &'a ResolvedGateway, index: &'a ClusterIndex, cluster: &Cluster) -> Option<Self> {
        let (spec, networks) = gateway.active_spec()?;
        let match_labels = Some([(LABEL.into(), names::label(&gateway.key.name))].into());
        let agent = index.upgrades.choice(&gateway.key, spec, gateway.deployment(cluster));
        Some(Self { gateway, spec, networks, agent, selector: LabelSelector { match_labels, match_expressions: None } })
    }

    /// The Deployment and the budget.
    pub fn objects(&self) -> [Value; 2] {
        [json!(self.deployment()), json!(self.budget())]
    }

    /// A pod as the Deployment would make it with `agent`, for a dry run.
    pub fn pod(&self, agent: &AgentConfig) -> Value {
        let Self { spec, networks, selector, .. } = self;
        let template = PodTemplate { spec, networks, agent, selector }.build();
        // A refusal quotes the name, and a generated one would change the status at every try.
        let name = Some(format!("{}-dry-run", self.gateway.workload));
        let metadata = ObjectMeta { name, ..template.metadata.unwrap_or_default() };
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.spec})
    }

    /// An apply for each of the two that is not as wanted.
    pub fn writes(&self, cluster: &Cluster, applied: Generations) -> Vec<GatewayWrite> {
        let budget = cluster.budgets.get(&self.gateway.workload_key()).map(|budget| &budget.metadata);
        let budget = budget.filter(|budget| budget.controller() == Some(&self.gateway.version.uid));
        let deployment = self.gateway.deployment(cluster).map(|deployment| &deployment.metadata);
        let (wanted_deployment, wanted_budget) = (self.deployment(), self.budget());
        let writes = [
            apply(Deployment::KIND, (&wanted_deployment, &wanted_deployment.metadata), deployment, applied.deployment),
            apply(Budget::KIND, (&wanted_budget, &wanted_budget.metadata), budget, applied.budget),
        ];
        writes.into_iter().flatten().collect()
    }

    fn deployment(&self) -> apps::Deployment {
        let Self { spec, networks, agent, selector, .. } = self;
        // A surge would need a spare address and a spare node.
        let one_by_one = RollingUpdateDeployment {
            max_surge: Some(IntOrString::Int(0)),
            max_unavailable: Some(IntOrString::Int(1)),
        };
        let spec = DeploymentSpec {
            replicas: Some(spec.replicas.into()),
            revision_history_limit: Some(2),
            selector: selector.clone(),
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(one_by_one),
            }),
            template: PodTemplate { spec, networks, agent: &agent.config, selector }.build(),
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
        let labels = BTreeMap::from([
            (LABEL.into(), names::label(&key.name)),
            (APPLIED.into(), hash(&serde_json::to_string(spec).unwrap_or_default(), 8)),
            ("app.kubernetes.io/managed-by".into(), "postern".into()),
        ]);
        let owner = OwnerReference {
            api_version: Gateway::KIND.api_version(),
            kind: Gateway::KIND.name.into(),
            name: key.name.clone(),
            uid: version.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        ObjectMeta {
            name: Some(workload.clone()),
            namespace: Some(key.namespace.clone()),
            labels: Some(labels),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        }
    }
}

fn apply(
    kind: Kind,
    (object, wanted): (&impl Serialize, &ObjectMeta),
    present: Option<&Meta>,
    generation: i64,
) -> Option<GatewayWrite> {
    let has_labels =
        |present: &Meta| wanted.labels.iter().flatten().all(|(name, value)| present.labels.get(name) == Some(value));
    let is_applied = present.is_some_and(|present| present.generation == generation && has_labels(present));
    (!is_applied).then(|| GatewayWrite::Apply { kind, object: json!(object), known: present.is_some() })
}

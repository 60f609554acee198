//! Plans the whole cluster as one key, and finds the Service range where no object shows it.

use std::{collections::BTreeSet, fmt};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    MODULE,
    plan::{self, Config, Memory},
};
use crate::{
    api::{
        Changes, Cluster, Key,
        views::{AntreaGateway, Node, ServiceCidr},
    },
    runtime::{self, Failure, Need, Plan, Runtime, Write},
};

pub struct Controller {
    runtime: Runtime,
    config: Config,
    own_namespace: String,
    memory: Mutex<Memory>,
    found_range: Notify,
}

pub enum Step {
    Write(Write),
    FindServiceRange,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(write) => write.fmt(f),
            Self::FindServiceRange => f.write_str("find the Service range"),
        }
    }
}

impl Controller {
    pub fn new(runtime: Runtime, config: Config, own_namespace: String) -> Self {
        Self { runtime, config, own_namespace, memory: Mutex::default(), found_range: Notify::new() }
    }

    fn whole(&self) -> BTreeSet<Key> {
        [Key::global(&self.config.namespace)].into()
    }

    /// Before Kubernetes 1.33 the range shows only in the refusal of a Service outside it. This is a dry run.
    async fn ask_for_range(&self) -> Result<IpNet, Failure> {
        let ports = Some(vec![ServicePort { port: 443, ..ServicePort::default() }]);
        let service = Service {
            metadata: ObjectMeta { generate_name: Some("postern-probe-".into()), ..ObjectMeta::default() },
            spec: Some(ServiceSpec { cluster_ip: Some("0.0.0.0".into()), ports, ..ServiceSpec::default() }),
            status: None,
        };
        let api = Api::<Service>::namespaced(self.runtime.client.clone(), &self.own_namespace);
        let tried = api.create(&PostParams { dry_run: true, field_manager: None }, &service).await;
        let answer = tried.map_or_else(runtime::explain, |_| "it refused nothing".into());
        let range = answer.split_once("valid IPs is ").and_then(|(_, range)| range.trim().parse().ok());
        range.ok_or_else(|| {
            Failure::Failed(format!("the API server did not tell it ({answer}); set modules.gatewayNode.serviceCIDR"))
        })
    }
}

impl runtime::Controller for Controller {
    const MODULE: &'static str = MODULE;
    const NEEDS: &'static [Need] = &[Need::of::<AntreaGateway>(), Need::of::<Node>(), Need::of::<ServiceCidr>()];
    type Step = Step;

    fn keys(&self, _: &Cluster) -> BTreeSet<Key> {
        self.whole()
    }

    fn affected(&self, changes: &Changes, _: &Cluster) -> BTreeSet<Key> {
        let matters = changes.any::<Node>() || changes.any::<AntreaGateway>() || changes.any::<ServiceCidr>();
        if matters { self.whole() } else { BTreeSet::new() }
    }

    fn plan(&self, _: &Key, cluster: &Cluster) -> Plan<Step> {
        let mut memory = self.memory.lock();
        let Plan { steps, reports } = plan::plan(cluster, &self.config, &memory);
        memory.holder = self.config.chosen(cluster, &memory).into_keys().next().map(String::from);
        let find = self.config.service_cidr(cluster, &memory).is_none().then_some(Step::FindServiceRange);
        Plan { steps: steps.into_iter().map(Step::Write).chain(find).collect(), reports }
    }

    async fn perform(&self, _: &Key, step: Step) -> Result<(), Failure> {
        match step {
            Step::Write(write) => write.perform(&self.runtime.client, &self.runtime.metrics).await,
            Step::FindServiceRange => {
                let range = self.ask_for_range().await?;
                self.memory.lock().service_cidr = Some(range);
                self.found_range.notify_one();
                Ok(())
            }
        }
    }

    async fn backend_changed(&self) -> BTreeSet<Key> {
        self.found_range.notified().await;
        self.whole()
    }
}

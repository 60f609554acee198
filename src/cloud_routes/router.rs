//! The router that the settings name, with a client for its cloud.

use std::collections::BTreeSet;

use hyper_util::client::proxy::matcher::Matcher;

use super::{
    config::Settings,
    openstack::{Error, Features, Neutron, Requests},
    plan::{Cloud, Outcome, Plan},
    writer::Writer,
};

pub struct Router {
    pub(super) settings: Settings,
    neutron: Neutron,
}

impl Router {
    pub fn new(settings: Settings, requests: Requests) -> anyhow::Result<Self> {
        Ok(Self { neutron: Neutron::new(settings.account.clone(), Matcher::from_env(), requests)?, settings })
    }

    pub fn id(&self) -> &str {
        &self.settings.router
    }

    /// Without `pairs`, the cloud counts as one that has no address pairs.
    pub async fn read(&self, pairs: bool) -> Result<Cloud, Error> {
        let (mut features, routes) = (self.neutron.features().await?, self.neutron.router(self.id()).await?.routes);
        features.pairs &= pairs;
        let mut interfaces = self.neutron.ports("device_id", self.id()).await?;
        // Behind the gateway port are other projects' machines.
        interfaces.retain(|port| port.device_owner != "network:router_gateway");
        let subnets = interfaces.iter().flat_map(|port| &port.fixed_ips).map(|fixed| fixed.subnet_id.clone()).collect();
        let mut ports = Vec::new();
        for network in interfaces.iter().map(|port| &port.network_id).collect::<BTreeSet<_>>() {
            ports.extend(self.neutron.ports("network_id", network).await?);
        }
        Ok(Cloud { features, routes, subnets, ports })
    }

    /// `refusing` holds the ports that did not take their pairs last time.
    pub async fn apply(&self, plan: &Plan, features: Features, refusing: &BTreeSet<String>) -> Outcome {
        Writer { neutron: &self.neutron, router: self.id(), features }.apply(plan, refusing).await
    }
}

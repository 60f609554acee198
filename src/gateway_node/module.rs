//! Starts the module: its watches, its webhook and its controller.

use futures::future::BoxFuture;

use super::{MODULE, admit, controller::Controller, plan::Config};
use crate::{
    api::{Findings, Key, views},
    runtime::{self, Host, Mode, Store, metrics},
    webhook::{Admission, Request},
};

pub struct Module {
    pub mode: Mode,
    pub config: Config,
    /// Postern's own service account, which may always write.
    pub account: Key,
    pub writers: Vec<Key>,
}

impl runtime::Module for Module {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let (Self { mode, config, account, mut writers }, runtime) = (*self, host.runtime.clone());
        host.watches.require::<views::AntreaGateway>();
        writers.push(account.clone());
        host.admit(MODULE, Admitter { store: runtime.store.clone(), per_node: config.per_node, writers });
        if mode < Mode::Observe {
            return;
        }
        host.watches.require::<views::Node>().allow::<views::ServiceCidr>();
        host.control(mode, Controller::new(runtime.clone(), config.clone(), account.namespace));
        metrics::on_scrape(host.registry, move |scrape| {
            if !runtime.leadership.leads() {
                return Ok(());
            }
            let cluster = runtime.store.cluster.read();
            let eligible = [([], config.eligible(&cluster).len() as u64)];
            scrape.gauges("postern_gateway_node_eligible", "Nodes that could face other clusters.", [], eligible)?;
            let active =
                cluster.antrea_gateways.in_namespace(&config.namespace).map(|(key, _)| ([key.name.clone()], 1));
            scrape.gauges("postern_gateway_node_active", "A node that has a Gateway.", ["node"], active)
        });
    }
}

struct Admitter {
    store: Store,
    per_node: bool,
    writers: Vec<Key>,
}

impl Admission for Admitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let mut findings = admit::writer(request.user.username.as_deref().unwrap_or_default(), &self.writers);
        findings.extend(admit::review(
            &request.object,
            Some(&request.old_object),
            &self.store.cluster.read(),
            self.per_node,
        ));
        Box::pin(async { findings })
    }
}

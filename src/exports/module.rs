//! Starts the module: its watches, its webhook, its link to the hub and its controller.

use std::sync::Arc;

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;

use super::{
    MODULE, admit,
    controller::Controller,
    hub::{Access, Hub, Link},
    plan::Config,
};
use crate::{
    api::{
        Findings,
        views::{self, ExportStatus},
    },
    runtime::{self, Host, Mode, Runtime, Store, metrics},
    webhook::{Admission, Request},
};

pub struct Module {
    pub mode: Mode,
    /// Needed from `observe` up.
    pub publishing: Option<(Config, Access)>,
}

impl runtime::Module for Module {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let (runtime, system) = (host.runtime.clone(), host.watches.within(views::Slice::NAMESPACE));
        host.watches.require::<views::ServiceExport>();
        system.require::<views::Slice>();
        host.admit(MODULE, Admitter(runtime.store.clone()));

        let Some((config, access)) = self.publishing else { return };
        host.watches.require::<views::Pod>();
        system.allow::<views::ServiceEntry>().allow::<views::VirtualService>();
        let hub = Arc::<Hub>::default();
        host.spawn(hub.clone().follow(access, config.project.clone()));
        host.control(self.mode, Controller::new(runtime.clone(), config, hub.clone()));
        register(host.registry, runtime, hub);
    }
}

struct Admitter(Store);

impl Admission for Admitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let findings = admit::review(&request.object, Some(&request.old_object), &self.0.cluster.read());
        Box::pin(async { findings })
    }
}

fn register(registry: &mut Registry, runtime: Runtime, hub: Arc<Hub>) {
    metrics::on_scrape(registry, move |scrape| {
        let up = *hub.link.borrow() == Link::Up;
        scrape.flag("postern_hub_connected", "Whether KubeSlice's hub is being followed.", up)?;
        // Only the leader reports exports, so that sums and alerts count each once.
        let (cluster, leads) = (runtime.store.cluster.read(), runtime.leadership.leads());
        let mut gauge = |name, help, value: fn(&ExportStatus) -> usize| {
            let values = cluster.exports.iter().filter(|_| leads).map(|(key, export)| {
                ([export.spec.slice.clone(), key.namespace.clone(), key.name.clone()], value(&export.status) as u64)
            });
            scrape.gauges(name, help, ["slice", "namespace", "name"], values)
        };
        gauge("postern_export_ready", "Whether an export is READY.", |it| {
            (it.export_status == ExportStatus::READY).into()
        })?;
        gauge("postern_export_endpoints", "The pods that an export offers.", |it| it.available_endpoints)?;
        gauge("postern_export_aliases", "The aliases that an export offers.", |it| it.aliases.len())
    });
}

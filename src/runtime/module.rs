//! How a module joins the process.

use std::sync::Arc;

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;

use super::{Controller, Mode, Runtime, Watches, controller};
use crate::webhook::{Admission, Routes};

/// A module whose flags have been checked.
pub trait Module {
    fn mode(&self) -> Mode;

    /// Starts its watches, and hands over its webhooks and its controller. Not called in mode `off`.
    fn start(self: Box<Self>, host: &mut Host);
}

/// What the process offers to its modules.
pub struct Host<'a> {
    pub runtime: &'a Runtime,
    pub watches: &'a Watches,
    pub registry: &'a mut Registry,
    rules: Vec<(&'static str, Arc<dyn Admission>)>,
    controllers: Vec<BoxFuture<'static, ()>>,
}

impl<'a> Host<'a> {
    pub fn new(runtime: &'a Runtime, watches: &'a Watches, registry: &'a mut Registry) -> Self {
        Self { runtime, watches, registry, rules: Vec::new(), controllers: Vec::new() }
    }

    /// Starts the modules that are on. Returns the routes with theirs added, and their controllers.
    pub fn start(mut self, modules: Vec<Box<dyn Module>>, routes: Routes) -> (Routes, Vec<BoxFuture<'static, ()>>) {
        for module in modules.into_iter().filter(|module| module.mode() > Mode::Off) {
            module.start(&mut self);
        }
        let routes = self
            .rules
            .into_iter()
            .fold(routes, |routes, (module, rules)| routes.admission(&module.replace('_', "-"), rules));
        (routes, self.controllers)
    }

    /// Serves `/validate/<module>` and `/mutate/<module>`, with dashes for underscores, which a webhook's path
    /// may not have.
    pub fn admit(&mut self, module: &'static str, rules: impl Admission) {
        self.rules.push((module, Arc::new(rules)));
    }

    /// Runs a controller whenever this process leads.
    pub fn control(&mut self, mode: Mode, controller: impl Controller) {
        self.spawn(controller::run(self.runtime.clone(), mode, controller));
    }

    /// Runs a loop of the module's own, which must never end, and stands for election on its behalf.
    pub fn spawn(&mut self, controller: impl Future<Output = ()> + Send + 'static) {
        self.controllers.push(Box::pin(controller));
    }
}

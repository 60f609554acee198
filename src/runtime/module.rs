//! How a module joins the process.

use std::sync::Arc;

use axum::Router;
use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Backend, BackendKind, Health, Runtime, control_loop, step::Mode, thread::run_on_thread};
use crate::{
    ovn::{self, Cache, Link, Ovn},
    webhook::{Admission, Routes},
};

/// A module whose flags have been checked.
pub trait Module {
    /// As in routes, logs and metrics.
    fn name(&self) -> &'static str;

    fn mode(&self) -> Mode;

    /// What commands need to know in order to reach the module's conclusions.
    fn settings(&self) -> Value {
        Value::Null
    }

    /// Starts its watches, and hands over its webhooks and its backend. Not called in mode `off`.
    fn start(self: Box<Self>, host: &mut Host);
}

/// What the process offers to its modules, and what they have asked of it.
pub struct Host<'a> {
    pub runtime: &'a Runtime,
    pub registry: &'a mut Registry,
    pub health: Health,
    /// None of these may end.
    pub tasks: Vec<BoxFuture<'static, ()>>,
    /// Whether any module needs the Lease.
    pub controls: bool,
    /// Cancelled a few seconds before the process ends.
    pub stopping: CancellationToken,
    /// More routes of the plain HTTP port.
    pub operations: Router,
    /// Whether the webhooks answer only the API server. Otherwise any caller may claim to be any user.
    pub requires_token: bool,
    rules: Vec<(&'static str, Arc<dyn Admission>)>,
}

impl<'a> Host<'a> {
    pub fn new(runtime: &'a Runtime, registry: &'a mut Registry, requires_token: bool) -> Self {
        let (health, stopping, operations) = Default::default();
        Self {
            runtime,
            registry,
            health,
            tasks: Vec::new(),
            controls: false,
            stopping,
            operations,
            requires_token,
            rules: Vec::new(),
        }
    }

    /// Adds the modules' webhooks to `routes`.
    pub fn routes(&mut self, routes: Routes) -> Routes {
        self.rules.drain(..).fold(routes, |routes, (module, rules)| routes.admission(&module.replace('_', "-"), rules))
    }

    /// Serves `/validate/<module>` and `/mutate/<module>`, with dashes for underscores, which a webhook's path
    /// may not have.
    pub fn admit(&mut self, module: &'static str, rules: impl Admission) {
        self.rules.push((module, Arc::new(rules)));
    }

    pub fn serve(&mut self, routes: Router) {
        self.operations = std::mem::take(&mut self.operations).merge(routes);
    }

    /// Watches a module's inputs, and runs its step whenever this process leads.
    pub fn control<B: Backend>(&mut self, mode: Mode, backend: B) {
        self.runtime.watches.watch(&backend.inputs());
        self.controls = true;
        self.health.managed.extend((mode == Mode::Manage).then_some(B::MODULE));
        self.spawn(run_on_thread(control_loop::run(self.runtime.clone(), mode, backend)));
    }

    /// The connection has a thread of its own, because it waits while a step reads the cache.
    pub fn connect_ovn<C: Cache>(&mut self, kind: BackendKind, location: ovn::Location) -> Ovn<C> {
        if kind == BackendKind::Ovn {
            self.health.northbound = Some(location.clone());
        }
        let (ovn, task) = Ovn::new(location);
        self.spawn(run_on_thread(task));
        let watched = ovn.clone();
        self.report(kind, move || matches!(watched.link(), Link::Up { .. }));
        ovn
    }

    /// Has `/status` tell whether a backend works.
    pub fn report(&mut self, kind: BackendKind, works: impl Fn() -> bool + Send + Sync + 'static) {
        self.health.backends.push((kind, Box::new(works)));
    }

    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(Box::pin(task));
    }
}

//! Starts the module: its watch, its metrics and its controller.

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use parking_lot::Mutex;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::{
    Record, Recorded, Requests, Router, Source, openstack,
    reconcile::{CloudError, CloudReply, CloudRequest, CloudRoutesReconciler},
};
use crate::{
    api::{Key, KindLoader, views},
    runtime::{self, Backend, BackendKind, Host, Runtime, step::Mode},
};

const MODULE: &str = "cloud_routes";
const API_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Module {
    pub mode: Mode,
    pub source: Source,
    /// Only a pod CIDR inside one of these gets a route.
    pub pod_cidrs: Vec<IpNet>,
    pub address_pairs: bool,
    pub release: Key,
    /// The time between comparisons that no change to a node prompts.
    pub resync: Duration,
}

impl runtime::Module for Module {
    fn name(&self) -> &'static str {
        MODULE
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn settings(&self) -> Value {
        json!(self.pod_cidrs)
    }

    fn start(self: Box<Self>, host: &mut Host) {
        if self.mode < Mode::Observe {
            return;
        }
        let backend = CloudBackend {
            runtime: host.runtime.clone(),
            record: Record::new(
                &host.runtime.client,
                Key::new(&self.release.namespace, Record::name(&self.release.name)),
            ),
            module: *self,
            router: Mutex::default(),
            requests: Requests::default(),
            failing: Gauge::default(),
            nodes: Family::default(),
        };
        host.registry.register("postern_cloud_requests", "Requests to Keystone and Neutron", backend.requests.clone());
        let help = "Whether the last comparison with the cloud could not be made, or left something undone";
        host.registry.register("postern_cloud_routes_failing", help, backend.failing.clone());
        let help = "Nodes, by whether their pods are routed";
        host.registry.register("postern_cloud_routes_nodes", help, backend.nodes.clone());
        let failing = backend.failing.clone();
        host.report(BackendKind::Cloud, move || failing.get() == 0);
        host.control(backend.module.mode, backend);
    }
}

struct CloudBackend {
    runtime: Runtime,
    module: Module,
    record: Record,
    /// Kept between passes, because its client holds a token, or the wait after a refused login.
    router: Mutex<Option<Arc<Router>>>,
    requests: Requests,
    failing: Gauge,
    nodes: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl CloudBackend {
    /// The settings are read for each pass, so that a changed Secret needs no restart.
    fn connect(&self) -> Result<Arc<Router>, CloudError> {
        let settings = self.module.source.load().map_err(CloudError::Settings)?;
        if let Some(router) = self.router.lock().clone().filter(|router| router.settings == settings) {
            return Ok(router);
        }
        let router = Router::new(settings, self.requests.clone()).map_err(CloudError::Settings)?;
        Ok(self.router.lock().insert(Arc::new(router)).clone())
    }

    async fn perform(&self, request: CloudRequest) -> Result<CloudReply, CloudError> {
        match request {
            CloudRequest::Read => {
                let router = block_in_place(|| self.connect())?;
                let cloud = router.read(self.module.address_pairs).await?;
                let Recorded { routes: recorded, without_pairs } =
                    self.use_record(self.record.read(router.id())).await?;
                let is_outdated = !recorded.is_empty() && without_pairs == self.module.address_pairs;
                if is_outdated && self.module.mode == Mode::Manage {
                    self.use_record(self.record.write(router.id(), &recorded, !without_pairs)).await?;
                }
                Ok(CloudReply::Read { router: router.id().into(), cloud, recorded })
            }
            CloudRequest::Apply { plan, features, refusing } => {
                self.runtime.leadership.confirm().await.map_err(|error| CloudError::Unconfirmed(error.to_string()))?;
                let router = self.router.lock().clone();
                let router = router.ok_or_else(|| openstack::Error::Other("the cloud has not been read".into()))?;
                // First, or a crash could leave a route that is known to nobody.
                if let Some(routes) = &plan.record {
                    self.use_record(self.record.write(router.id(), routes, !self.module.address_pairs)).await?;
                }
                let outcome = router.apply(&plan, features, &refusing).await;
                Ok(CloudReply::Applied(plan, outcome))
            }
        }
    }

    async fn use_record<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, CloudError> {
        let answer = tokio::time::timeout(API_TIMEOUT, call).await.map_err(|_| "the API server did not answer".into());
        let answer = answer.and_then(|result| result.map_err(runtime::describe_error));
        answer.map_err(|cause| CloudError::Record(self.record.key.clone(), cause))
    }
}

impl Backend for CloudBackend {
    const MODULE: &'static str = MODULE;
    type Reconciler = CloudRoutesReconciler;

    fn inputs(&self) -> Vec<KindLoader> {
        vec![KindLoader::of::<views::Node>()]
    }

    fn reconciler(&self, mode: Mode, seed: u64) -> CloudRoutesReconciler {
        CloudRoutesReconciler::new(self.module.pod_cidrs.clone(), self.module.resync, mode, seed)
    }

    fn view<T>(&self, read: impl FnOnce(()) -> T) -> T {
        read(())
    }

    async fn send(&self, request: CloudRequest) -> CloudReply {
        self.perform(request).await.unwrap_or_else(CloudReply::Failed)
    }

    /// Only the leader reports, so that sums and alerts count each node once.
    fn set_gauges(&self, reconciler: Option<&CloudRoutesReconciler>) {
        self.failing.set(reconciler.is_some_and(CloudRoutesReconciler::is_failing).into());
        let Some((routed, unrouted)) = reconciler.and_then(CloudRoutesReconciler::node_counts) else {
            return self.nodes.clear();
        };
        for (state, count) in [("routed", routed), ("unrouted", unrouted)] {
            self.nodes.get_or_create(&[("state", state)]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}

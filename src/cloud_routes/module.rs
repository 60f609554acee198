//! Starts the module: its watch, its metrics and its controller.

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use parking_lot::Mutex;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use tokio::task::block_in_place;

use super::{
    Source,
    config::Settings,
    openstack::{self, Neutron, Requests},
    reconcile::{CloudError, CloudReply, CloudRequest, CloudRoutesReconciler},
    writer::{self, Writer},
};
use crate::{
    api::{KindLoader, views},
    runtime::{self, Backend, BackendKind, Host, Runtime, step::Mode},
};

const MODULE: &str = "cloud_routes";

pub struct Module {
    pub mode: Mode,
    pub source: Source,
    /// A route is ours if it lies wholly inside one of these.
    pub pod_cidrs: Vec<IpNet>,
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

    fn start(self: Box<Self>, host: &mut Host) {
        if self.mode < Mode::Observe {
            return;
        }
        let backend = CloudBackend {
            runtime: host.runtime.clone(),
            module: *self,
            cloud: Mutex::default(),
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
    /// The client, which holds a token, and the settings that it was made from.
    cloud: Mutex<Option<Arc<(Settings, Neutron)>>>,
    requests: Requests,
    failing: Gauge,
    nodes: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl CloudBackend {
    /// The settings are read for each pass, so that a changed Secret needs no restart.
    fn connect(&self) -> Result<Arc<(Settings, Neutron)>, CloudError> {
        let settings = self.module.source.load().map_err(CloudError::Settings)?;
        if let Some(cloud) = self.cloud.lock().clone().filter(|cloud| cloud.0 == settings) {
            return Ok(cloud);
        }
        let neutron = Neutron::new(settings.account.clone(), self.requests.clone()).map_err(CloudError::Settings)?;
        Ok(self.cloud.lock().insert(Arc::new((settings, neutron))).clone())
    }

    async fn perform(&self, request: CloudRequest) -> Result<CloudReply, CloudError> {
        match request {
            CloudRequest::Read => {
                let (Settings { router, .. }, neutron) = &*block_in_place(|| self.connect())?;
                Ok(CloudReply::Read(router.clone(), writer::read(neutron, router).await?))
            }
            CloudRequest::Apply { plan, features, refusing } => {
                self.runtime.leadership.confirm().await.map_err(|error| CloudError::Unconfirmed(error.to_string()))?;
                let cloud = self.cloud.lock().clone();
                let cloud = cloud.ok_or_else(|| openstack::Error::Other("the cloud has not been read".into()))?;
                let outcome =
                    Writer { neutron: &cloud.1, router: &cloud.0.router, features }.apply(&plan, &refusing).await;
                Ok(CloudReply::Applied(plan, outcome))
            }
        }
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

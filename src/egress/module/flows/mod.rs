//! Collects flow records from the agents, writes them out, and answers for them.

mod collector;
mod metrics;
mod otlp;
mod outputs;
mod queries;
mod reader;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::outputs::FlowLogs;
use self::{collector::Collector, outputs::Outputs, queries::FlowQueries};
use crate::{
    egress::flows::Store,
    ovn::Ovn,
    runtime::{Host, run_on_thread},
};

/// `namespace` has the gateways' pods, and `default_vpc` is kube-ovn's own.
pub fn start(config: FlowLogs, (namespace, default_vpc): (String, String), ovn: Ovn, host: &mut Host) {
    let (runtime, store) = (host.runtime.clone(), Arc::new(Mutex::new(Store::new(config.retained))));
    metrics::register(host.registry, runtime.clone(), store.clone());
    host.admit(FlowQueries::ROUTE, FlowQueries::new(runtime.clone(), store.clone(), host.requires_token));
    let outputs = Outputs::start(config, &store, host);
    let (stopping, owners) = (host.stopping.clone(), Mutex::default());
    let collector = Collector { runtime, ovn, namespace, default_vpc, store, owners, outputs, stopping };
    // A burst of records must not delay a review.
    host.spawn(run_on_thread(async move { reader::follow_pods(&collector).await }));
}

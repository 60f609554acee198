//! Connects the rule for pods to the webhook server.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::RwLock;

use super::request::old_object;
use crate::{
    api::{Cluster, Findings},
    egress::admit::{Config, pods},
    webhook::{Admission, Request},
};

/// Keeps gateways' addresses from other pods.
pub struct PodAdmitter {
    cluster: Arc<RwLock<Cluster>>,
    config: Config,
}

impl PodAdmitter {
    /// Apart from the gateways' route, where a replica of an older version would refuse every pod as a bad gateway.
    pub const ROUTE: &str = "egress_pods";

    pub fn new(cluster: Arc<RwLock<Cluster>>, config: Config) -> Self {
        Self { cluster, config }
    }
}

impl Admission for PodAdmitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let Request { namespace, object, .. } = request;
        async move { pods::review(namespace, object, old_object(request), &self.cluster.read(), &self.config) }.boxed()
    }
}

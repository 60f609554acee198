//! Connects the rules for an `EgressPool` to the webhook server.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::RwLock;

use super::request::old_object;
use crate::{
    api::{Cluster, Findings},
    egress::admit::{Config, egress_pool},
    webhook::{Admission, Request},
};

pub struct PoolAdmitter {
    pub cluster: Arc<RwLock<Cluster>>,
    pub config: Config,
}

impl PoolAdmitter {
    pub const ROUTE: &str = "egress_pools";
}

impl Admission for PoolAdmitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        async move { egress_pool::review(&request.object, old_object(request), &self.cluster.read(), &self.config) }
            .boxed()
    }
}

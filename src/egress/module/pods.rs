//! Connects the rules for pods to the webhook server.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::RwLock;
use serde_json::{Value, json};

use super::request::old_object;
use crate::{
    api::{Cluster, Findings, View, views::Pod},
    egress::{
        admit::{Config, pods},
        render::hold_webhooks::PROBE_LABEL,
    },
    webhook::{Admission, Operation, Request},
};

/// Keeps gateways' addresses from other pods, and routes of their own from selected ones.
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

/// Holds new pods, and answers the controller's probe of the webhooks that do.
pub struct PodHolder {
    pub cluster: Arc<RwLock<Cluster>>,
    pub config: Config,
}

impl PodHolder {
    pub const ROUTE: &str = "egress_hold";
}

impl Admission for PodHolder {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let Request { namespace, object, .. } = request;
        let review =
            move || pods::hold::review(namespace, object, old_object(request), &self.cluster.read(), &self.config);
        async move { if request.resource == Pod::KIND.plural { review() } else { Findings::default() } }.boxed()
    }

    fn mutate(&self, request: &Request, object: &mut Value) {
        if request.resource != Pod::KIND.plural {
            json_patch::merge(object, &json!({"metadata": {"annotations": {PROBE_LABEL: "answered"}}}));
        } else if request.operation == Operation::Create {
            pods::hold::hold(object);
        }
    }

    fn screen<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        self.validate(request)
    }
}

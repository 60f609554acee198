//! The webhook that answers a `FlowQuery`.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        Findings,
        flow_query::{Spec, Status},
    },
    egress::{
        flows::{Reader, Store},
        module::{grants::Grants, rights::Requester},
    },
    runtime::Runtime,
    webhook::{Admission, Request},
};

pub struct FlowQueries {
    runtime: Runtime,
    store: Arc<Mutex<Store>>,
    knows_caller: bool,
    grants: Arc<Grants>,
    replica: String,
    /// A query locks the store, so many at once would keep the agents from being read.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl FlowQueries {
    pub const ROUTE: &str = "egress_flows";

    pub fn new(runtime: Runtime, store: Arc<Mutex<Store>>, knows_caller: bool) -> Self {
        Self {
            runtime,
            store,
            knows_caller,
            grants: Arc::default(),
            turn: Arc::default(),
            replica: format!("{:016x}", fastrand::u64(..)),
        }
    }

    async fn answer(&self, request: &Request) -> Result<Status, String> {
        if !self.knows_caller {
            return Err("with certificates.injectCABundle=false Postern cannot tell the API server from other callers, so it shows \
                        flows to nobody; read them from its log or from a collector"
                .into());
        }
        let spec = Option::<Spec>::deserialize(&request.object["spec"]).map_err(|error| format!("spec: {error}"))?;
        let requester = Requester { client: &self.runtime.client, grants: &self.grants, request };
        let sees_all =
            requester.is_admin().await.map_err(|why| format!("cannot check your rights; try again: {why}"))?;
        let created = self.runtime.store.cluster.read().namespaces.named(&request.namespace).and_then(|it| it.created);
        let namespace_created = created.and_then(|time| time.as_nanosecond().try_into().ok()).unwrap_or(u64::MAX);
        let (store, namespace, replica) = (self.store.clone(), request.namespace.clone(), self.replica.clone());
        let turn = self.turn.clone().lock_owned().await;
        let answer = move || {
            let _turn = turn;
            let reader = Reader { namespace: &namespace, namespace_created, sees_all };
            store.lock().answer(&spec.unwrap_or_default(), &reader, &replica)
        };
        tokio::task::spawn_blocking(answer).await.map_err(|error| error.to_string())
    }
}

impl Admission for FlowQueries {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let mut findings = Findings::default();
        if !request.dry_run {
            findings.error("metadata", "a FlowQuery is never stored; run `postern flows`, or create it as a dry run");
        }
        std::future::ready(findings).boxed()
    }

    fn screen<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        self.validate(request)
    }

    fn complete<'a>(&'a self, request: &'a Request, object: &'a mut Value) -> BoxFuture<'a, ()> {
        async move {
            if request.dry_run {
                object["status"] =
                    json!(self.answer(request).await.unwrap_or_else(|error| Status { error, ..Status::default() }));
            }
        }
        .boxed()
    }
}

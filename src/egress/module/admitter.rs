//! Connects the rules of [`admit`] to the webhook server, and asks the API server what they cannot know.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use parking_lot::RwLock;
use serde_json::{Value, json};

use super::{
    grants::Grants,
    request::{is_kube_ovn, old_object, with_timeout},
    rights::{Requester, Tenancy},
};
use crate::egress::admit::{self, Proposal};
use crate::{
    api::{
        Cluster, Findings, View,
        gateway::{self, v2::Gateway},
        views::KubeOvnGateway,
    },
    webhook::{Admission, Conversion, Operation, Request},
};

/// Converts gateways between v1 and v2.
#[derive(Clone, Copy, Debug, Default)]
pub struct Converter;

impl Conversion for Converter {
    fn convert(&self, object: Value, api_version: &str) -> Result<Value, String> {
        gateway::convert(object, api_version).map_err(|error| error.to_string())
    }
}

/// Admits gateways of both groups, and their `scale` subresource.
pub struct Admitter {
    cluster: Arc<RwLock<Cluster>>,
    client: Client,
    config: admit::Config,
    tenancy: Tenancy,
    grants: Arc<Grants>,
}

impl Admitter {
    pub fn new(cluster: Arc<RwLock<Cluster>>, client: Client, config: admit::Config, tenancy: Tenancy) -> Self {
        Self { cluster, client, config, tenancy, grants: Arc::default() }
    }

    fn is_exempt(&self, request: &Request) -> bool {
        let is_its_controller =
            || request.user.username.as_ref().is_some_and(|it| self.tenancy.kube_ovn_users.contains(it));
        !matches!(request.operation, Operation::Create | Operation::Update)
            || request.sub_resource.as_deref().is_some_and(|name| name != "scale")
            || is_kube_ovn(request) && is_its_controller()
    }

    fn rules(&self, proposal: &Proposal) -> Findings {
        let cluster = self.cluster.read();
        let mut findings = proposal.review(&cluster, &self.config);
        if !(cluster.subnets.synced && cluster.vpcs.synced) {
            findings.warn(
                "spec",
                "Postern has not listed kube-ovn's VPCs and subnets yet, so it did not check against them",
            );
        }
        findings
    }

    async fn rights(&self, request: &Request, proposal: &Proposal<'_>) -> Findings {
        if !proposal.changes_spec() {
            return Findings::default();
        }
        let required_rights = || proposal.required_rights(&self.cluster.read(), &self.config).unwrap_or_default();
        self.tenancy.check(&Requester { client: &self.client, grants: &self.grants, request }, required_rights).await
    }

    async fn review(&self, request: &Request, proposal: &Proposal<'_>) -> Findings {
        let mut findings = self.rules(proposal);
        findings.extend(self.rights(request, proposal).await);
        findings
    }

    /// A `Scale` holds only the count. The gateway is read afresh, because addresses are often added just before.
    async fn scale(&self, request: &Request) -> Findings {
        let kind = if is_kube_ovn(request) { KubeOvnGateway::KIND } else { Gateway::KIND };
        let api = crate::runtime::api(&self.client, kind, Some(&request.namespace));
        let old = with_timeout(api.get(&request.name)).await.and_then(|gateway| {
            let (gateway, version) = (json!(gateway), format!("{}/{}", request.group, request.version));
            if is_kube_ovn(request) { Ok(gateway) } else { Converter.convert(gateway, &version) }
        });
        match old {
            Ok(old) => {
                let mut new = old.clone();
                // A count of zero is left out of a `Scale`.
                let replicas = request.object["spec"].get("replicas").cloned().unwrap_or(json!(0));
                json_patch::merge(&mut new, &json!({"spec": {"replicas": replicas}}));
                self.review(request, &Proposal::new(&new, Some(&old))).await
            }
            Err(reason) => {
                let (mut findings, message) =
                    (Findings::default(), format!("cannot read the gateway to check it: {reason}"));
                if is_kube_ovn(request) {
                    findings.warn("spec.replicas", message);
                } else {
                    findings.error("spec.replicas", message);
                }
                findings
            }
        }
    }
}

impl Admission for Admitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        if self.is_exempt(request) {
            async { Findings::default() }.boxed()
        } else if request.sub_resource.is_some() {
            self.scale(request).boxed()
        } else {
            async { self.review(request, &Proposal::new(&request.object, old_object(request))).await }.boxed()
        }
    }

    fn mutate(&self, request: &Request, object: &mut Value) {
        if !self.is_exempt(request) && request.sub_resource.is_none() {
            admit::defaults(object, old_object(request), &self.cluster.read(), &self.config);
        }
    }

    fn screen<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        async move {
            if self.is_exempt(request) || request.sub_resource.is_some() {
                return Findings::default();
            }
            let proposal = Proposal::new(&request.object, old_object(request));
            // A request that passes gets its advice, and is asked about its rights, by `validate` alone.
            let refused = proposal.is_refused(&self.cluster.read(), &self.config);
            if refused { self.review(request, &proposal).await } else { Findings::default() }
        }
        .boxed()
    }
}

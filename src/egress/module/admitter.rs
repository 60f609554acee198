//! Connects the rules of [`admit`] to the webhook server, and asks the API server what they cannot know.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    grants::Grants,
    request::{is_kube_ovn, old_object, with_timeout},
    rights::{Requester, Tenancy, Verdict},
};
use crate::egress::admit::{self, Proposal, Reader};
use crate::{
    api::{
        Cluster, Findings, View,
        gateway::{self, APPROVAL, status::Approval, v2::Gateway},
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

    fn rules(&self, proposal: &Proposal, reader: Reader) -> Findings {
        let cluster = self.cluster.read();
        let mut findings = proposal.review(reader, &cluster, &self.config);
        if !(cluster.subnets.synced && cluster.vpcs.synced) {
            findings.warn(
                "spec",
                "Postern has not listed kube-ovn's VPCs and subnets yet, so it did not check against them",
            );
        }
        findings
    }

    async fn rights(&self, request: &Request, proposal: &Proposal<'_>) -> Verdict {
        let required_rights = || proposal.required_rights(&self.cluster.read(), &self.config);
        self.tenancy.check(&Requester { client: &self.client, grants: &self.grants, request }, required_rights).await
    }

    async fn review(&self, request: &Request, proposal: &Proposal<'_>) -> Findings {
        let Verdict { is_admin, refusals, .. } = self.rights(request, proposal).await;
        let mut findings = if is_admin {
            self.rules(proposal, Reader::Administrator)
        } else if refusals.has_errors() {
            // It names what is not its own, so any look at the cluster would tell it of that.
            proposal.review(Reader::OversteppingTenant, &Cluster::default(), &self.config)
        } else {
            self.rules(proposal, if refusals.is_empty() { Reader::Tenant } else { Reader::OversteppingTenant })
        };
        findings.extend(refusals.into_iter().filter(|_| proposal.changes_spec()));
        findings
    }

    /// What the annotation is to hold. Giving it a new value asks for a signature of a spec that stays as it is.
    async fn approval(&self, request: &Request, object: &Value) -> Value {
        let [given, stored] = [object, &request.old_object].map(|it| &it["metadata"]["annotations"][APPROVAL]);
        let proposal = Proposal::new(object, old_object(request));
        if !proposal.changes_spec() && (given.is_null() || given == stored) {
            return stored.clone();
        }
        match self.rights(request, &proposal).await {
            Verdict { approval, refusals, .. } if refusals.is_empty() && approval > Approval::Tenant => {
                proposal.signed(approval, &self.cluster.read()).into()
            }
            _ if proposal.changes_spec() => Value::Null,
            _ => stored.clone(),
        }
    }

    /// Scaling signs nothing, so the controller would refuse this count whoever asks.
    fn excess_of_replicas(&self, stored: &Value, replicas: &Value) -> Option<String> {
        let (approval, _) =
            admit::approval::of(&Gateway::deserialize(stored).ok()?, &self.cluster.read(), &self.config);
        self.config.tenants.excess_of_replicas(i32::deserialize(replicas).ok()).filter(|_| approval.is_restricted())
    }

    /// A `Scale` holds only the count. The gateway is read afresh, because addresses are often added just before.
    async fn scale(&self, request: &Request) -> Findings {
        let kind = if is_kube_ovn(request) { KubeOvnGateway::KIND } else { Gateway::KIND };
        let api = crate::runtime::api(&self.client, kind, Some(&request.namespace));
        let old = with_timeout(api.get(&request.name)).await.and_then(|gateway| {
            let (gateway, version) = (json!(gateway), format!("{}/{}", request.group, request.version));
            let shown =
                if is_kube_ovn(request) { gateway.clone() } else { Converter.convert(gateway.clone(), &version)? };
            Ok((gateway, shown))
        });
        match old {
            Ok((stored, old)) => {
                let mut new = old.clone();
                // A count of zero is left out of a `Scale`.
                let replicas = request.object["spec"].get("replicas").cloned().unwrap_or(json!(0));
                json_patch::merge(&mut new, &json!({"spec": {"replicas": replicas}}));
                let mut findings = self.review(request, &Proposal::new(&new, Some(&old))).await;
                let excess = self.excess_of_replicas(&stored, &replicas).filter(|_| !is_kube_ovn(request));
                if let Some(message) = excess.filter(|_| !findings.has_errors()) {
                    findings.error("spec.replicas", message);
                }
                findings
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

    fn complete<'a>(&'a self, request: &'a Request, object: &'a mut Value) -> BoxFuture<'a, ()> {
        async move {
            if !self.is_exempt(request) && request.sub_resource.is_none() && !is_kube_ovn(request) {
                let approval = self.approval(request, object).await;
                if object["metadata"]["annotations"][APPROVAL] != approval {
                    json_patch::merge(object, &json!({"metadata": {"annotations": {APPROVAL: approval}}}));
                }
            }
        }
        .boxed()
    }

    fn forewarn<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let is_due = request.sub_resource.is_none() && admit::fails_schema(&request.object);
        if is_due { self.validate(request) } else { async { Findings::default() }.boxed() }
    }
}

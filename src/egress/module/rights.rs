//! Tenancy: compares the rights that a gateway requires with what the API server says that the requester may do.

use std::sync::Arc;

use futures::future::{join, join_all};
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use tokio::time::Instant;

use super::{
    grants::{Grants, Question, Remembered},
    request::{is_kube_ovn, with_timeout},
};
use crate::{
    api::{Finding, Findings, Severity, View, gateway::status::Approval, views::Subnet},
    egress::admit::RequiredRights,
    webhook::Request,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenancy {
    /// If not empty, only gateways in these namespaces may use an administrator's powers, whoever asks.
    pub privileged_namespaces: Vec<String>,
    /// Whether tenancy refuses kube-ovn's own gateways, and not only warns of them.
    pub enforce_on_kube_ovn: bool,
    /// The user names of kube-ovn's controller, whose requests for its own gateways pass untouched.
    pub kube_ovn_users: Vec<String>,
}

/// What a requester's rights come to, for one gateway.
pub(super) struct Verdict {
    /// Whether the requester may create gateways in every namespace, whatever is allowed in this one.
    pub is_admin: bool,
    /// What the spec may be signed with, if there are no refusals.
    pub approval: Approval,
    pub refusals: Findings,
}

impl Tenancy {
    /// `required_rights` is called only for a requester whom some could be denied.
    pub(super) async fn check(
        &self,
        requester: &Requester<'_>,
        required_rights: impl FnOnce() -> RequiredRights,
    ) -> Verdict {
        let mut verdict = self.verdict(requester, required_rights).await.unwrap_or_else(|reason| {
            let mut refusals = Findings::default();
            refusals.error("spec", format!("cannot check your rights; try again: {reason}"));
            Verdict { is_admin: false, approval: Approval::Tenant, refusals }
        });
        if is_kube_ovn(requester.request) && !self.enforce_on_kube_ovn {
            let warn = |finding| Finding { severity: Severity::Warning, ..finding };
            verdict.refusals = verdict.refusals.into_iter().map(warn).collect();
        }
        verdict
    }

    async fn verdict(
        &self,
        requester: &Requester<'_>,
        required_rights: impl FnOnce() -> RequiredRights,
    ) -> Result<Verdict, String> {
        let listed = &self.privileged_namespaces;
        let is_admin = requester.is_admin().await?;
        let only = match (listed.is_empty() || listed.contains(&requester.request.namespace), is_admin) {
            (true, true) => {
                return Ok(Verdict { is_admin, approval: Approval::Administrator, refusals: Findings::default() });
            }
            (false, true) => format!("only gateways in these namespaces may do that: {}", listed.join(", ")),
            (_, false) => "only someone who may create gateways in every namespace may do that".to_owned(),
        };
        let RequiredRights { powers, subnets } = required_rights();
        let explain = |power: Finding| Finding { message: format!("{}; {only}", power.message), ..power };
        let mut refusals: Findings = powers.into_iter().map(explain).collect();
        // An administrator may use every subnet, so the namespace is asked for in its place. Scaling changes no subnet.
        let request = requester.request;
        if !is_admin || request.sub_resource.is_none() && !is_kube_ovn(request) {
            let user = if is_admin { &default_account(&request.namespace) } else { &request.user };
            let answers = join_all(subnets.iter().map(|it| requester.may_use(user, &it.name))).await;
            for (subnet, allowed) in subnets.iter().zip(answers) {
                if !allowed? {
                    let whose =
                        if is_admin { "; here that is asked of the namespace's ServiceAccount default" } else { "" };
                    refusals.error(&subnet.field, format!("{}{whose}", subnet.refusal));
                }
            }
        }
        Ok(Verdict {
            is_admin,
            approval: if subnets.is_empty() { Approval::Tenant } else { Approval::Subnets },
            refusals,
        })
    }
}

fn default_account(namespace: &str) -> UserInfo {
    let groups =
        ["system:authenticated".into(), "system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
    let username = Some(format!("system:serviceaccount:{namespace}:default"));
    UserInfo { username, groups: Some(groups.into()), ..UserInfo::default() }
}

pub(super) struct Requester<'a> {
    pub client: &'a Client,
    pub grants: &'a Arc<Grants>,
    pub request: &'a Request,
}

impl Requester<'_> {
    /// For scaling it is enough to be allowed that everywhere, as the pod autoscaler is.
    pub async fn is_admin(&self) -> Result<bool, String> {
        let everywhere = |verb: &str, subresource: Option<&String>| {
            self.may(
                &self.request.user,
                ResourceAttributes {
                    verb: Some(verb.into()),
                    group: Some(self.request.group.clone()),
                    resource: Some(self.request.resource.clone()),
                    subresource: subresource.cloned(),
                    ..ResourceAttributes::default()
                },
            )
        };
        let Some(scale) = &self.request.sub_resource else { return everywhere("create", None).await };
        let (creates, scales) = join(everywhere("create", None), everywhere("update", Some(scale))).await;
        Ok(creates? || scales?)
    }

    /// Asked within the gateway's namespace, so that a role binding there can grant it.
    async fn may_use(&self, user: &UserInfo, subnet: &str) -> Result<bool, String> {
        if subnet.is_empty() {
            return Ok(false);
        }
        self.may(
            user,
            ResourceAttributes {
                verb: Some("use".into()),
                group: Some(Subnet::KIND.group.into()),
                resource: Some(Subnet::KIND.plural.into()),
                name: Some(subnet.into()),
                namespace: Some(self.request.namespace.clone()),
                ..ResourceAttributes::default()
            },
        )
        .await
    }

    async fn may(&self, user: &UserInfo, attributes: ResourceAttributes) -> Result<bool, String> {
        let user = user.clone();
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let question = Question::of(&spec)?;
        let remembered = self.grants.recall(&question);
        // Boxed, because the call's state is large, and would be copied about with every request.
        let asking = || Box::pin(ask(self.client.clone(), self.grants.clone(), question, spec));
        match remembered {
            Remembered::No => return asking().await,
            Remembered::Expiring => drop(tokio::spawn(asking())),
            Remembered::Yes => {}
        }
        Ok(true)
    }
}

async fn ask(
    client: Client,
    grants: Arc<Grants>,
    question: Question,
    spec: SubjectAccessReviewSpec,
) -> Result<bool, String> {
    let (review, asked) = (SubjectAccessReview { spec, ..SubjectAccessReview::default() }, Instant::now());
    let answer = with_timeout(Api::all(client).create(&PostParams::default(), &review)).await?;
    let allowed = answer.status.is_some_and(|status| status.allowed);
    if allowed {
        grants.remember(question, asked);
    } else {
        grants.forget(&question);
    }
    Ok(allowed)
}

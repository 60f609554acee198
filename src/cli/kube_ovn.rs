//! What a cluster's kube-ovn says about itself, for `preflight` and `status`.

use kube::Client;

use super::{
    live::{self, Failure, Listed},
    output::Problem,
};
use crate::api::{
    Kind, View,
    views::{Attachment, Deployment, KubeOvnController, Vpc},
};

/// Before this, kube-ovn deletes the policies of other programs from a custom VPC's router.
const OLDEST: [u32; 3] = [1, 15, 3];

const WEBHOOKS: Kind = Kind {
    group: "admissionregistration.k8s.io",
    version: "v1",
    name: "ValidatingWebhookConfiguration",
    plural: "validatingwebhookconfigurations",
};

pub fn describe(kube_ovn: &KubeOvnController) -> String {
    kube_ovn.version().map_or("of a version that its image's tag does not tell".into(), dotted)
}

pub fn too_old(kube_ovn: &KubeOvnController) -> Option<Problem> {
    let version = kube_ovn.version().filter(|version| *version < OLDEST)?;
    let what = format!("kube-ovn {} deletes OVN rows that Postern writes", dotted(version));
    Some(Problem::new(what, format!("upgrade kube-ovn to {} or later", dotted(OLDEST))))
}

/// Every Deployment that has the controller's name, in one namespace or in all.
pub async fn find(client: &Client, namespace: Option<&str>) -> Listed<Vec<KubeOvnController>> {
    let by_name = format!("metadata.name={}", KubeOvnController::NAME);
    Ok(live::with_fields(client, Deployment::KIND, namespace, &by_name)
        .await?
        .iter()
        .map(KubeOvnController::read)
        .collect())
}

fn dotted([major, minor, patch]: [u32; 3]) -> String {
    format!("v{major}.{minor}.{patch}")
}

/// The kinds of kube-ovn and Multus that gateways need and the cluster lacks.
pub async fn missing_kinds(client: &Client) -> anyhow::Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for (kind, project) in [(Vpc::KIND, "kube-ovn"), (Attachment::KIND, "Multus")] {
        if !live::serves(client, kind).await? {
            problems
                .push(Problem::new(format!("the CRD {} is missing", kind.resource()), format!("install {project}")));
        }
    }
    Ok(problems)
}

/// What to know of kube-ovn's optional webhook, unless the cluster is known not to have it.
pub async fn webhook_note(client: &Client) -> Listed<Option<String>> {
    // It takes a list of addresses in a pod's `ip_pool` annotation for the name of a pool.
    let effect = "refuses the pods of a gateway with two or more internal.ips; use internal.ipPool instead";
    match live::named(client, WEBHOOKS, "kube-ovn-webhook").await {
        Ok(found) => Ok(found.map(|_| format!("kube-ovn-webhook is installed, and {effect}"))),
        Err(Failure::Forbidden(kind)) => {
            Ok(Some(format!("you may not list {kind}; if kube-ovn-webhook is installed, it {effect}")))
        }
        Err(failure) => Err(failure),
    }
}

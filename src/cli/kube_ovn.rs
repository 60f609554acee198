//! What a cluster's kube-ovn says about itself, for `preflight` and `status`.

use std::net::IpAddr;

use kube::Client;
use serde_json::Value;

use super::{
    live::{self, Failure, Listed},
    output::Problem,
};
use crate::api::{
    Kind, View,
    views::{Attachment, Deployment, Vpc},
};

/// Before this, kube-ovn deletes the policies of other programs from a custom VPC's router.
const OLDEST: [u32; 3] = [1, 15, 3];

const WEBHOOKS: Kind = Kind {
    group: "admissionregistration.k8s.io",
    version: "v1",
    name: "ValidatingWebhookConfiguration",
    plural: "validatingwebhookconfigurations",
};

/// The Deployment `kube-ovn-controller`.
pub struct KubeOvn(pub Value);

impl KubeOvn {
    pub async fn find(client: &Client) -> Listed<Option<Self>> {
        Ok(live::named(client, Deployment::KIND, "kube-ovn-controller").await?.map(Self))
    }

    pub fn namespace(&self) -> &str {
        self.0["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    fn container(&self) -> &Value {
        &self.0["spec"]["template"]["spec"]["containers"][0]
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        let words = ["command", "args"].into_iter().filter_map(|list| self.container()[list].as_array()).flatten();
        let value =
            words.rev().find_map(|word| word.as_str()?.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='));
        value.filter(|value| !value.is_empty() && !value.contains('$'))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let variable = self.container()["env"].as_array()?.iter().find(|variable| variable["name"] == name)?;
        variable["value"].as_str().filter(|value| !value.is_empty())
    }

    pub fn uses_tls(&self) -> bool {
        self.variable("ENABLE_SSL") == Some("true")
    }

    /// The northbound database as kube-ovn is told it, or else at the addresses of its `members`.
    pub fn northbound(&self, members: &[IpAddr]) -> Option<String> {
        if let Some(endpoints) = self.flag("ovn-nb-addr").or(self.variable("OVN_NB_ADDR")) {
            return Some(endpoints.into());
        }
        let listed = self.variable("OVN_DB_IPS").unwrap_or_default().split(',');
        let listed: Vec<IpAddr> = listed.filter_map(|address| address.trim().parse().ok()).collect();
        let scheme = if self.uses_tls() { "ssl" } else { "tcp" };
        let addresses = if listed.is_empty() { members } else { &listed };
        let endpoints: Vec<String> = addresses.iter().map(|address| format!("{scheme}:[{address}]:6641")).collect();
        (!endpoints.is_empty()).then(|| endpoints.join(","))
    }

    /// From its image's tag.
    pub fn version(&self) -> Option<[u32; 3]> {
        let image = self.container()["image"].as_str()?.split('@').next()?;
        let tag = image.rsplit_once(':')?.1.trim_start_matches('v').split('-').next()?;
        tag.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    pub fn describe(&self) -> String {
        self.version().map_or("of a version that its image's tag does not tell".into(), dotted)
    }

    pub fn too_old(&self) -> Option<Problem> {
        let version = self.version().filter(|version| *version < OLDEST)?;
        let what = format!("kube-ovn {} deletes OVN rows that Postern writes", dotted(version));
        Some(Problem::new(what, format!("upgrade kube-ovn to {} or later", dotted(OLDEST))))
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn running(container: &Value) -> KubeOvn {
        KubeOvn(json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
    }

    #[test]
    fn only_a_tag_that_names_an_old_version_is_too_old() {
        for (image, old) in [
            ("kubeovn/kube-ovn:v1.15.2", true),
            ("registry.example.com:5000/kube-ovn:v1.9.30-x86@sha256:00", true),
            ("kubeovn/kube-ovn:v1.15.3", false),
            ("kubeovn/kube-ovn:v1.15.10", false),
            ("registry.example.com:5000/kube-ovn", false),
        ] {
            assert_eq!(running(&json!({"image": image})).too_old().is_some(), old, "{image}");
        }
    }

    #[test]
    fn endpoints_come_from_the_address_then_the_list_then_the_members() {
        let members = [IpAddr::from([192, 0, 2, 9])];
        let found = |env: Value| running(&json!({"env": env})).northbound(&members).unwrap();
        let list = json!({"name": "OVN_DB_IPS", "value": "192.0.2.1, 2001:db8::2"});
        assert_eq!(found(json!([list, {"name": "OVN_NB_ADDR", "value": "tcp:[192.0.2.7]:1"}])), "tcp:[192.0.2.7]:1");
        let secure = found(json!([list, {"name": "ENABLE_SSL", "value": "true"}]));
        assert_eq!(secure, "ssl:[192.0.2.1]:6641,ssl:[2001:db8::2]:6641");
        assert_eq!(found(json!([])), "tcp:[192.0.2.9]:6641");
    }
}

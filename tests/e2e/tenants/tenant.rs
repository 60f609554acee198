//! A tenant, and what the administrator has set up for it.

use std::{fs, net::IpAddr, path::PathBuf};

use anyhow::{Result, bail, ensure};
use lab::{BUSYBOX, Gateway, Lab, Pod, Scope, eventually};
use serde_json::{Value, json};

use crate::cli::{Ran, postern};

/// The quota has no room for a Deployment. The second policy lets the tenant's clients reach the outside host alone.
const LOCKED_DOWN: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: $NS}]
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {pods: '4', count/deployments.apps: '0'}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: partner}
spec: {podSelector: {matchLabels: {app: client}}, policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 203.0.113.7/32}}]}]}
";

pub struct Tenant {
    pub scope: Scope,
    /// The first of the four that it is granted.
    pub address: IpAddr,
    lab: Lab,
    kubeconfig: PathBuf,
}

impl Tenant {
    /// `host` is the last byte of [`address`](Self::address), and a multiple of 4.
    pub fn new(lab: &Lab, prefix: &str, host: u8) -> Result<Self> {
        let (scope, address) = (lab.scope(prefix)?, IpAddr::from([198, 51, 100, host]));
        lab.kubectl(&["label", "namespace", &scope.name, "pod-security.kubernetes.io/enforce=restricted"])?;
        scope.apply(LOCKED_DOWN)?;
        scope.apply(&format!(
            "{{apiVersion: postern.dev/v2, kind: EgressPool, metadata: {{name: $NS}}, spec: {{subnet: external,
              addresses: [{address}/30], namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: $NS}}}}}}}}"
        ))?;
        let mut config: Value = serde_json::from_slice(&fs::read(lab.folder().join("kubeconfig"))?)?;
        config["users"][0]["user"]["as"] = scope.name.as_str().into();
        config["contexts"][0]["context"]["namespace"] = scope.name.as_str().into();
        let kubeconfig = lab.folder().join(format!("kubeconfig-{}", scope.name));
        fs::write(&kubeconfig, config.to_string())?;
        Ok(Self { scope, address, lab: lab.clone(), kubeconfig })
    }

    /// Runs `kubectl` as the tenant, with space-separated arguments.
    pub fn kubectl(&self, arguments: &str, input: &str) -> Result<String> {
        let config = format!("--kubeconfig={}", self.kubeconfig.display());
        self.lab.kubectl_with(&[config.as_str()].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>(), input)
    }

    /// What `kubectl` says as it fails.
    pub fn refusal(&self, arguments: &str, input: &str) -> Result<String> {
        match self.kubectl(arguments, input) {
            Ok(output) => bail!("`kubectl {arguments}` was allowed: {output}{input}"),
            Err(error) => Ok(error.to_string()),
        }
    }

    pub fn postern(&self, arguments: &str) -> Result<Ran> {
        postern(&self.lab, &format!("{arguments} --kubeconfig={}", self.kubeconfig.display()), "")
    }

    /// A gateway for all its pods, on its first address, with a merge patch on the spec.
    pub fn manifest(&self, name: &str, patch: &Value) -> Value {
        let own = json!({"matchLabels": {"kubernetes.io/metadata.name": self.scope.name}});
        let mut spec = json!({
            "external": {"subnet": "external", "ips": [self.address]}, "sources": [{"pods": {"namespaceSelector": own}}],
        });
        json_patch::merge(&mut spec, patch);
        json!({"apiVersion": "postern.dev/v2", "kind": "VpcEgressGateway", "metadata": {"name": name}, "spec": spec})
    }

    /// Waits for the role and the grant to take effect.
    pub fn gateway(&self, name: &str, patch: &Value) -> Result<Gateway> {
        let manifest = self.manifest(name, patch).to_string();
        eventually("the tenant's gateway is accepted", || self.kubectl("apply --filename=-", &manifest))?;
        Ok(self.scope.existing_gateway(name))
    }

    /// A pod that the level `restricted` admits.
    pub fn pod_manifest(name: &str) -> Value {
        let container = json!({
            "name": "main", "image": BUSYBOX,
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "client"}}, "spec": {
            "containers": [container], "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        }})
    }

    pub fn start(&self, pod: &Value) -> Result<Pod> {
        eventually("the quota is known", || self.kubectl("create --filename=-", &pod.to_string()))?;
        self.scope.running(pod["metadata"]["name"].as_str().unwrap_or_default())
    }

    /// Starts a pod, and waits until the outside host sees it with the tenant's address.
    pub fn client(&self, name: &str) -> Result<Pod> {
        let pod = self.start(&Self::pod_manifest(name))?;
        let seen = eventually("the pod reaches the outside", || pod.seen_as(lab::OUTSIDE_V4))?;
        ensure!(seen == self.address, "{name} was first seen as {seen}");
        Ok(pod)
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        fs::remove_file(&self.kubeconfig).ok();
    }
}

//! The same gateway as Postern's or as kube-ovn's. Both are written in the layout that they share, with their defaults.

use anyhow::{Result, ensure};
use lab::{Json, Kind, Lab, RELEASE_NAMESPACE, Scope, eventually};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Postern,
    KubeOvn,
}

pub const SIDES: [Side; 2] = [Side::Postern, Side::KubeOvn];

pub struct Gateway<'a> {
    lab: &'a Lab,
    namespace: &'a str,
    side: Side,
    pub name: String,
}

/// Selects the namespace's pods whose label `exit` has this value.
pub fn selecting(scope: &Scope, value: &str) -> Value {
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": scope.name}});
    json!([{"namespaceSelector": namespace, "podSelector": {"matchLabels": {"exit": value}}}])
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postern => "postern",
            Self::KubeOvn => "kube-ovn",
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::Postern => Kind("postern.dev/v1", "vpcegressgateways"),
            Self::KubeOvn => Kind("kubeovn.io/v1", "vpc-egress-gateways"),
        }
    }

    /// It selects the pods whose label `exit` is its name. `changes` is a merge patch on the spec.
    pub fn create<'a>(self, (lab, scope): (&'a Lab, &'a Scope), name: &str, changes: &Value) -> Result<Gateway<'a>> {
        let mut spec = json!({"externalSubnet": "external", "selectors": selecting(scope, name)});
        json_patch::merge(&mut spec, changes);
        let object =
            json!({"apiVersion": self.kind().0, "kind": "VpcEgressGateway", "metadata": {"name": name}, "spec": spec});
        lab.api().create(self.kind(), &scope.name, &object)?;
        Ok(Gateway { lab, namespace: &scope.name, side: self, name: name.into() })
    }
}

impl Gateway<'_> {
    pub fn patch(&self, spec: &Value) -> Result<()> {
        self.lab.api().patch(self.side.kind(), self.namespace, &self.name, &json!({"spec": spec})).map(drop)
    }

    pub fn pods(&self) -> Result<Vec<Value>> {
        match self.side {
            Side::Postern => {
                self.lab.api().list(Kind::POD, RELEASE_NAMESPACE, &format!("postern.dev/gateway={}", self.name))
            }
            Side::KubeOvn => self.lab.api().list(
                Kind::POD,
                self.namespace,
                &format!("ovn.kubernetes.io/vpc-egress-gateway={}", self.name),
            ),
        }
    }

    /// Waits until it is Ready with none of the `former` pods, and returns its pods.
    pub fn ready(&self, former: &[Value]) -> Result<Vec<Value>> {
        eventually(&format!("{} is Ready", self.name), || {
            let (object, pods) = (self.lab.api().get(self.side.kind(), self.namespace, &self.name)?, self.pods()?);
            let works = |pod: &Value| {
                pod.condition("Ready")["status"] == "True" && former.iter().all(|it| it.name() != pod.name())
            };
            let is_whole = object["spec"]["replicas"] == pods.len() && pods.iter().all(works);
            ensure!(is_whole && object["status"]["ready"] == true, "its status is {}", object["status"]);
            Ok(pods)
        })
    }

    pub fn delete(&self) -> Result<()> {
        self.lab.api().delete(self.side.kind(), self.namespace, &self.name)?;
        eventually(&format!("{} is gone", self.name), || {
            ensure!(
                self.lab.api().find(self.side.kind(), self.namespace, &self.name)?.is_none() && self.pods()?.is_empty()
            );
            Ok(())
        })
    }
}

//! The lab with `world.yaml` applied. Everything here goes through `kubectl`, as a user's requests do.

use std::{
    io::Write,
    process::{Output, Stdio},
};

use anyhow::{Context, Result, ensure};
use lab::{Lab, Undo, eventually};
use serde_json::{Value, json};

use super::cases::{self, Case, VERSIONS, WORLD};
use crate::turn;

pub struct Stage {
    lab: Lab,
    _world: Undo,
}

impl Stage {
    pub fn open() -> Result<Self> {
        let lab = turn::lab()?;
        Ok(Self { _world: world(&lab)?, lab })
    }

    /// Every case, less those of kube-ovn's kind with a field that the installed release of it does not have.
    pub fn cases(&self) -> Result<Vec<Case>> {
        let crd = self.lab.kubectl(&["get", "crd", "vpc-egress-gateways.kubeovn.io", "--output=json"])?;
        let crd: Value = serde_json::from_str(&crd)?;
        let fields =
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"].as_object();
        let fits = |case: &Case| {
            let mut used = case.manifest["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
            case.manifest["apiVersion"] != VERSIONS[2]
                || fields.is_none_or(|known| used.all(|it| known.contains_key(it)))
        };
        Ok(cases::all().into_iter().filter(fits).collect())
    }

    /// Applies manifests until the result is dropped.
    pub fn hold(&self, manifests: &str) -> Result<Undo> {
        apply(&self.lab, manifests)
    }

    pub fn output(&self, arguments: &[&str], input: &str) -> Result<Output> {
        let mut kubectl = self.lab.command("kubectl");
        self.lab.control().enter(|| {
            kubectl.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = kubectl.spawn()?;
            child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
            Ok(child.wait_with_output()?)
        })
    }

    /// Scales Postern to zero until the result is dropped.
    pub fn without_postern(&self) -> Result<Undo> {
        let lab = self.lab.clone();
        let postern = move |arguments: &str| {
            lab.kubectl(&arguments.split(' ').chain(["--namespace=postern-system"]).collect::<Vec<_>>())
        };
        let replicas = postern("get deployment postern --output=jsonpath={.spec.replicas}")?;
        let again = postern.clone();
        let undo = Undo::new(move || {
            again(&format!("scale deployment postern --replicas={replicas}"))?;
            again("rollout status deployment postern --timeout=120s").map(drop)
        });
        postern("scale deployment postern --replicas=0")?;
        eventually("Postern has stopped", || {
            let pods = postern(&format!("get pods --output=name --selector={}", lab::CONTROLLERS))?;
            ensure!(pods.is_empty(), "{pods} still runs");
            Ok(())
        })?;
        Ok(undo)
    }
}

/// Its namespaces stay, emptied, because Kubernetes takes longer to remove one than most of these tests take.
fn world(lab: &Lab) -> Result<Undo> {
    let (namespaces, others): (Vec<_>, Vec<_>) =
        cases::documents(WORLD).into_iter().partition(|object| object["kind"] == "Namespace");
    let list = |items| json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    lab.apply(&list(namespaces))?;
    let (objects, lab) = (apply(lab, &list(others))?, lab.clone());
    let made = "pveg,vpc-egress-gateways.kubeovn.io,deployments,roles,rolebindings";
    let empty = move || lab.kubectl(&["delete", made, "--all", "--namespace=admission", "--timeout=120s"]).map(drop);
    Ok(Undo::all([objects, Undo::new(empty)]))
}

fn apply(lab: &Lab, manifests: &str) -> Result<Undo> {
    let (again, text) = (lab.clone(), manifests.to_owned());
    let delete = ["delete", "--ignore-not-found", "--timeout=120s", "--filename=-"];
    let undo = Undo::new(move || again.kubectl_with(&delete, &text).map(drop));
    eventually("the manifests are applied", || lab.apply(manifests))?;
    Ok(undo)
}

//! A namespace for one test, which takes everything that the test made with it.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::json;

use crate::addresses::RELEASE_NAMESPACE;
use crate::api::{Json, Kind};
use crate::handle::{Lab, unindent};
use crate::wait::eventually;

const KUBE_OVN_GATEWAY: Kind = Kind("kubeovn.io/v1", "vpc-egress-gateways");

pub struct Scope {
    pub(crate) lab: Lab,
    /// The namespace.
    pub name: String,
    /// What was applied outside the namespace, as arguments of `kubectl delete`.
    others: Mutex<Vec<[String; 2]>>,
}

impl Lab {
    /// Creates a namespace whose name begins with `prefix`.
    pub fn scope(&self, prefix: &str) -> Result<Scope> {
        // Tests that start in the same millisecond must not get the same name.
        static LAST: Mutex<u128> = Mutex::new(0);
        let mut last = LAST.lock();
        *last = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().max(*last + 1);
        let unique = *last % 0x100_0000;
        drop(last);
        self.scope_named(&format!("{prefix}-{unique:06x}"))
    }

    pub fn scope_named(&self, name: &str) -> Result<Scope> {
        let scope = self.reserve(name)?;
        self.api().create(Kind::NAMESPACE, "", &json!({"metadata": {"name": name}}))?;
        eventually("the namespace can have pods", || self.api().get(Kind::SERVICE_ACCOUNT, name, "default"))?;
        Ok(scope)
    }

    /// The scope of a namespace that the test will create itself. Waits for an earlier one of that name to go.
    pub fn reserve(&self, name: &str) -> Result<Scope> {
        ensure!(!self.has_namespace(name)?, "the test needs the name of the namespace {name}; delete that");
        Ok(Scope { lab: self.clone(), name: name.into(), others: Mutex::default() })
    }

    /// Waits while the namespace is terminating.
    pub(crate) fn has_namespace(&self, name: &str) -> Result<bool> {
        eventually(&format!("the namespace {name} is gone"), || {
            let Some(namespace) = self.api().find(Kind::NAMESPACE, "", name)? else { return Ok(false) };
            ensure!(namespace["metadata"]["deletionTimestamp"].is_null(), "it is {}", namespace["status"]);
            Ok(true)
        })
    }
}

impl Scope {
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.lab.kubectl(&[&["--namespace", &self.name], arguments].concat())
    }

    /// Applies YAML or JSON, which may be indented as a whole, and in which `$NS` is this namespace's name.
    /// Cluster-scoped objects, such as Subnets, are also deleted with the scope.
    pub fn apply(&self, manifest: &str) -> Result<()> {
        let manifest = unindent(manifest).replace("$NS", &self.name);
        let applied =
            self.lab.kubectl_with(&["apply", "--namespace", &self.name, "-f", "-", "-o", "json"], &manifest)?;
        let applied: serde_json::Value = serde_json::from_str(&applied)?;
        let objects = if applied["kind"] == "List" { applied["items"].items() } else { std::slice::from_ref(&applied) };
        for object in objects.iter().filter(|object| object["metadata"]["namespace"].is_null()) {
            let group = object["apiVersion"].text().rsplit_once('/').map_or("", |(group, _)| group);
            self.others.lock().push([format!("{}.{group}", object["kind"].text()), object.name().into()]);
        }
        Ok(())
    }

    /// What `kubectl apply` says as it fails. It is an error if the manifest is accepted.
    pub fn refusal(&self, manifest: &str) -> Result<String> {
        match self.apply(manifest) {
            Ok(()) => bail!("this was accepted:\n{manifest}"),
            Err(error) => Ok(error.to_string().trim_start_matches("kubectl failed: ").into()),
        }
    }

    /// Waits for gateways and pods to go, so that the next test finds their addresses and sources free.
    pub fn clear(lab: &Lab, namespace: &str) -> Result<()> {
        let api = lab.api();
        api.delete(Kind::NAMESPACE, "", namespace)?;
        eventually("the test's gateways and pods are gone", || {
            // Without Postern there is no such kind.
            let gateways = api.list(Kind::GATEWAY, namespace, "").unwrap_or_default();
            let pods = api.list(Kind::POD, namespace, "")?;
            // The namespace would take these along only seconds later, and until then they bear on other gateways.
            let services = api.list(Kind::SERVICE, namespace, "")?;
            let theirs = api.list(KUBE_OVN_GATEWAY, namespace, "").unwrap_or_default();
            for (kind, objects) in [
                (Kind::GATEWAY, &gateways),
                (KUBE_OVN_GATEWAY, &theirs),
                (Kind::SERVICE, &services),
                (Kind::POD, &pods),
            ] {
                for object in objects.iter().filter(|object| object["metadata"]["deletionTimestamp"].is_null()) {
                    api.delete(kind, namespace, object.name())?;
                }
            }
            let replicas =
                api.list(Kind::POD, RELEASE_NAMESPACE, &format!("postern.dev/gateway-namespace={namespace}"))?;
            let left: Vec<&str> = gateways.iter().chain(&pods).chain(&replicas).map(Json::name).collect();
            ensure!(left.is_empty(), "{namespace} still has {left:?}");
            Ok(())
        })
    }

    fn remove(&self) -> Result<()> {
        Self::clear(&self.lab, &self.name)?;
        let others: Vec<String> = self.others.lock().iter().rev().map(|object| object.join("/")).collect();
        if !others.is_empty() {
            let names = others.iter().map(String::as_str);
            self.lab.kubectl(
                &["delete", "--ignore-not-found", "--timeout=60s"].into_iter().chain(names).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("cannot clean up {}: {error:#}", self.name);
        }
    }
}

//! A `postern.dev/v2` gateway under test.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::addresses::RELEASE_NAMESPACE;
use crate::api::{Json, Kind};
use crate::handle::{Lab, unindent};
use crate::net::Net;
use crate::scope::Scope;
use crate::wait::eventually;

#[derive(Clone)]
pub struct Gateway {
    lab: Lab,
    pub namespace: String,
    pub name: String,
}

impl Scope {
    /// Applies a gateway whose `spec` is this YAML, written as for [`Scope::apply`].
    ///
    /// It has BFD only if `spec` names that: a session takes seconds to come up, and the stand-in's BFD port gates only
    /// one subnet. `bfd: {}` gives the default.
    pub fn gateway(&self, name: &str, spec: &str) -> Result<Gateway> {
        const OFF: &str = "bfd: {enabled: false}";
        let spec = match spec.trim_start().strip_prefix('{') {
            _ if spec.contains("bfd") => spec.into(),
            Some(fields) => format!("{{{OFF}, {fields}"),
            None => format!("{}{OFF}", unindent(spec)),
        };
        self.apply(&Gateway::manifest(name, &spec))?;
        Ok(self.existing_gateway(name))
    }

    pub fn existing_gateway(&self, name: &str) -> Gateway {
        self.lab.existing_gateway(&self.name, name)
    }
}

impl Lab {
    pub fn existing_gateway(&self, namespace: &str, name: &str) -> Gateway {
        Gateway { lab: self.clone(), namespace: namespace.into(), name: name.into() }
    }
}

impl Gateway {
    pub fn manifest(name: &str, spec: &str) -> String {
        let spec = unindent(spec).replace('\n', "\n  ");
        format!("apiVersion: postern.dev/v2\nkind: VpcEgressGateway\nmetadata: {{name: {name}}}\nspec:\n  {spec}")
    }

    pub fn get(&self) -> Result<Value> {
        self.lab.api().get(Kind::GATEWAY, &self.namespace, &self.name)
    }

    /// Merges `spec` into the spec.
    pub fn patch(&self, spec: &Value) -> Result<()> {
        self.lab.api().patch(Kind::GATEWAY, &self.namespace, &self.name, &json!({"spec": spec})).map(drop)
    }

    /// Waits until the status describes the present spec and `holds` is true of the object, which it returns.
    pub fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("the gateway {} {what}", self.name), || {
            let object = self.get()?;
            let current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
            // Whoever reads only the start of a failure still learns why the gateway is not Ready.
            let ready = object.condition("Ready");
            let (reason, message) = (ready["reason"].text(), ready["message"].text());
            ensure!(current && holds(&object), "Ready says {reason}: {message}\nits status is {}", object["status"]);
            Ok(object)
        })
    }

    pub fn ready(&self) -> Result<Value> {
        self.until("is Ready", |object| object["status"]["ready"] == true)
    }

    /// Waits until a condition is false with a message that holds `words`, and returns the condition.
    pub fn until_false(&self, condition: &str, words: &str) -> Result<Value> {
        let object = self.until(&format!("says {words:?} in {condition}"), |object| {
            let condition = object.condition(condition);
            condition["status"] == "False" && condition["message"].text().contains(words)
        })?;
        Ok(object.condition(condition).clone())
    }

    /// The addresses that sources leave with, in the family of `other`.
    pub fn external_like(&self, other: IpAddr) -> Result<Vec<IpAddr>> {
        let object = self.get()?;
        let field = if object["spec"]["egressIPs"].is_null() { "externalIPs" } else { "egressIPs" };
        let texts = object["status"][field].items().iter().flat_map(|entry| entry.text().split(','));
        let all: Vec<IpAddr> = texts.map(str::parse).collect::<Result<_, _>>()?;
        Ok(all.into_iter().filter(|address| address.is_ipv4() == other.is_ipv4()).collect())
    }

    /// The name and the network of each replica, with the holder of the egress addresses first.
    pub fn replicas(&self) -> Result<Vec<(String, Net)>> {
        let mut members = self.get()?["status"]["members"].items().to_vec();
        members.sort_by_key(|member| member["egressIPs"].is_null());
        let net = |pod: &str| self.lab.net(&format!("{RELEASE_NAMESPACE}/{pod}"));
        members.iter().map(|member| member["pod"].text()).map(|pod| Ok((pod.into(), net(pod)?))).collect()
    }

    pub fn pods(&self) -> Result<Vec<Value>> {
        self.lab.api().list(Kind::POD, RELEASE_NAMESPACE, &self.selector())
    }

    pub fn deployment(&self) -> Result<Option<Value>> {
        Ok(self.lab.api().list(Kind::DEPLOYMENT, RELEASE_NAMESPACE, &self.selector())?.pop())
    }

    /// Selects its Deployment, budget and pods, in Postern's namespace.
    pub fn selector(&self) -> String {
        format!("postern.dev/gateway={},postern.dev/gateway-namespace={}", self.name, self.namespace)
    }

    /// Its rows in one northbound table; see [`Lab::rows`].
    pub fn rows(&self, table: &str) -> Result<Vec<Value>> {
        let key = format!("{}/{}", self.namespace, self.name);
        Ok(self.lab.rows(table)?.into_iter().filter(|row| row["external_ids"]["vpc-egress-gateway"] == key).collect())
    }

    /// Deletes it, and waits until the object is gone.
    pub fn delete(&self) -> Result<()> {
        let api = self.lab.api();
        api.delete(Kind::GATEWAY, &self.namespace, &self.name)?;
        eventually(&format!("the gateway {} is gone", self.name), || {
            let left = api.find(Kind::GATEWAY, &self.namespace, &self.name)?;
            ensure!(left.is_none(), "it is {}", left.unwrap_or_default());
            Ok(())
        })
    }
}

//! One test's own API server, and its own project in the cloud.

use std::{sync::Arc, thread};

use anyhow::{Context, Result, ensure};
use lab::{
    Json, Kind, Postern, Sandbox, eventually,
    openstack::{OpenStack, Project, cloud_secret},
};
use serde_json::{Value, json};

use super::tap::Tap;

pub struct World {
    pub sandbox: Sandbox,
    pub project: Arc<Project>,
    pub tap: Tap,
}

impl World {
    pub fn start(name: &str) -> Result<Self> {
        let sandbox = thread::spawn(Sandbox::start);
        let cloud = OpenStack::shared().and_then(|cloud| {
            let tap = Tap::start(cloud.neutron)?;
            Ok((Arc::new(cloud.project(name, &format!("http://{}", tap.address))?), tap))
        });
        let (sandbox, (project, tap)) =
            (sandbox.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, cloud?);
        let this = Self { sandbox, project, tap };
        this.set_secret("cloud.conf", &this.project.cloud_conf())?;
        Ok(this)
    }

    pub fn set_secret(&self, key: &str, text: &str) -> Result<()> {
        self.sandbox.server.apply(&cloud_secret(key, text).to_string())
    }

    /// `settings` are below `modules.cloudRoutes`. By default only a change to a node, or a failure, starts a pass.
    pub fn serve(&self, settings: &[&str]) -> Result<Postern> {
        let usual = ["mode=manage", "secretName=cloud", "podCidrs={10.244.0.0/16,fd00:244::/48}", "resyncSeconds=3600"];
        let all: Vec<_> = usual.iter().chain(settings).map(|value| format!("modules.cloudRoutes.{value}")).collect();
        let all = all.iter().map(String::as_str).chain(["log.level=info\\,postern=trace"]);
        self.sandbox.serve(&all.collect::<Vec<_>>())
    }

    /// A node with a port. Returns the port's id.
    pub fn machine(&self, name: &str, cidrs: &[&str], addresses: &[&str]) -> Result<String> {
        let port = self.project.add_port(addresses)?;
        self.node(name, cidrs, addresses)?;
        Ok(port)
    }

    pub fn node(&self, name: &str, cidrs: &[&str], addresses: &[&str]) -> Result<()> {
        let mut status = listing(addresses);
        status["conditions"] = json!([{"type": "Ready", "status": "False", "reason": "KubeletNotReady"}]);
        let node = json!({"metadata": {"name": name}, "spec": {"podCIDRs": cidrs}, "status": status});
        self.sandbox.api.create(Kind::NODE, "", &node).map(drop)
    }

    pub fn readdress(&self, name: &str, addresses: &[&str]) -> Result<()> {
        self.sandbox.api.patch_status(Kind::NODE, "", name, &listing(addresses)).map(drop)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.sandbox.api.delete(Kind::NODE, "", name)
    }

    pub fn condition(&self, node: &str) -> Result<Value> {
        Ok(self.sandbox.api.get(Kind::NODE, "", node)?.condition("NetworkUnavailable").clone())
    }

    pub fn until_routed(&self, node: &str) -> Result<()> {
        eventually(&format!("{node} is routed"), || {
            let condition = self.condition(node)?;
            ensure!(condition["status"] == "False" && condition["reason"] == "RouteCreated", "{condition}");
            Ok(())
        })
    }

    /// Waits until both the node's condition and an event give `cause`.
    pub fn until_refused(&self, node: &str, cause: &str) -> Result<()> {
        eventually(&format!("{node} says {cause}"), || {
            let condition = self.condition(node)?;
            let refused = condition["status"] == "True" && condition["reason"] == "NoRouteCreated";
            ensure!(refused && condition["message"].text().contains(cause), "{condition}");
            Ok(())
        })?;
        self.until_warned(node, "FailedToCreateRoute", cause)
    }

    pub fn until_warned(&self, node: &str, reason: &str, cause: &str) -> Result<()> {
        let uid = self.sandbox.api.get(Kind::NODE, "", node)?["metadata"]["uid"].take();
        eventually(&format!("{node} has the event {reason}"), || {
            let events = self.sandbox.api.list(Kind::EVENT, "", "")?;
            let fits = |event: &&Value| {
                let about = event["involvedObject"]["uid"] == uid && event["involvedObject"]["apiVersion"] == "v1";
                about
                    && event["type"] == "Warning"
                    && event["reason"] == reason
                    && event["message"].text().contains(cause)
            };
            events.iter().find(fits).map(drop).with_context(|| format!("{events:?}"))
        })
    }

    pub fn until_routes(&self, wanted: &[&str]) -> Result<()> {
        eventually(&format!("the routes are {wanted:?}"), || {
            let routes = self.project.routes()?;
            ensure!(routes == wanted, "they are {routes:?}");
            Ok(())
        })
    }

    pub fn port(&self, id: &str) -> Result<Value> {
        Ok(self.project.call(&format!("GET ports/{id}"), Value::Null)?["port"].take())
    }

    /// Sorted.
    pub fn pairs(&self, port: &str) -> Result<Vec<String>> {
        let port = self.port(port)?;
        let pairs = port["allowed_address_pairs"].items().iter();
        let mut pairs: Vec<_> = pairs.map(|pair| pair["ip_address"].text().to_owned()).collect();
        pairs.sort();
        Ok(pairs)
    }

    pub fn until_pairs(&self, port: &str, wanted: &[&str]) -> Result<()> {
        eventually(&format!("the pairs are {wanted:?}"), || {
            let pairs = self.pairs(port)?;
            ensure!(pairs == wanted, "they are {pairs:?}");
            Ok(())
        })
    }

    /// Waits until a pass that began after this call has ended.
    pub fn until_next_pass(&self) -> Result<()> {
        let begun = || self.tap.seen("GET /v2.0/extensions").len();
        let before = begun();
        eventually("two more passes begin", || (begun() >= before + 2).then_some(()).context("they have not"))
    }
}

fn listing(addresses: &[&str]) -> Value {
    let addresses: Vec<_> = addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})).collect();
    json!({"addresses": addresses})
}

/// Acts as someone else who uses the project. `routes` are `DESTINATION via NEXTHOP`.
pub fn add_routes(project: &Project, routes: &[&str]) -> Result<()> {
    let routes = routes.iter().filter_map(|route| route.split_once(" via "));
    let routes: Vec<_> = routes.map(|(destination, hop)| json!({"destination": destination, "nexthop": hop})).collect();
    project
        .call(&format!("PUT routers/{}/add_extraroutes", project.router), json!({"router": {"routes": routes}}))
        .map(drop)
}

pub fn set_pairs(project: &Project, port: &str, pairs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let pairs: Vec<_> = pairs.into_iter().map(|pair| json!({"ip_address": pair.as_ref()})).collect();
    project.call(&format!("PUT ports/{port}"), json!({"port": {"allowed_address_pairs": pairs}})).map(drop)
}

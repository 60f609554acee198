//! An API server, both of OVN's databases and ovn-northd, all of one test's own.

use std::{
    fs,
    path::PathBuf,
    process::{Child, Stdio},
};

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, Postern, Sandbox, eventually, tool};
use serde_json::{Value, json};

use super::{NETWORK, server::Server, upstream};

pub const ROUTER: &str = "ovn4nfv-master";
const TABLES: [&str; 4] = ["Logical_Router", "Logical_Router_Port", "Logical_Switch", "Logical_Switch_Port"];

pub struct Stage {
    pub sandbox: Sandbox,
    pub ovn: Server,
}

/// ovn-northd with its southbound database.
pub struct Northd {
    process: Child,
    _southbound: Server,
}

impl Drop for Northd {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// A Network with one IPv4 subnet, whose other fields are `more`.
pub fn network(name: &str, subnet: &str, more: &Value) -> Value {
    let mut entry = json!({"name": "main", "subnet": subnet});
    json_patch::merge(&mut entry, more);
    json!({
        "apiVersion": NETWORK.0, "kind": "Network", "metadata": {"name": name},
        "spec": {"cniType": "ovn4nfv", "ipv4Subnets": [entry]},
    })
}

pub fn plain(name: &str, subnet: &str) -> Value {
    network(name, subnet, &json!({}))
}

/// A key such as `other/blue`, or a name of the namespace `default`.
fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("default", key))
}

impl Stage {
    pub fn new() -> Result<Self> {
        let stage = Self { sandbox: Sandbox::start()?, ovn: Server::start() };
        stage.sandbox.api.create(Kind::NAMESPACE, "", &json!({"metadata": {"name": "other"}}))?;
        if upstream().is_some() {
            stage.sandbox.define(&["networks.k8s.plugin.opnfv.org"])?;
        } else {
            let mut helm = tool("helm");
            helm.args(["template", concat!(env!("CARGO_MANIFEST_DIR"), "/charts/postern")]);
            helm.args(["--set=modules.egress.mode=off,modules.networks.installCRD=true"]);
            stage.sandbox.server.apply(&lab::Run::run(helm.arg("--show-only=templates/networks-crd.yaml"))?)?;
            eventually("Networks are served", || stage.sandbox.api.list(NETWORK, "", ""))?;
        }
        Ok(stage)
    }

    pub fn northd(&self) -> Result<Northd> {
        let folders = std::env::var_os("POSTERN_TOOLS").map(PathBuf::from).into_iter().chain(["/usr/share/ovn".into()]);
        let schema = folders.map(|folder| fs::read(folder.join("ovn-sb.ovsschema"))).find_map(Result::ok);
        let southbound = Server::with_schema(&serde_json::from_slice(&schema.context("set POSTERN_TOOLS")?)?);
        let mut northd = tool("ovn-northd");
        northd.arg(format!("--ovnnb-db={}", self.ovn.unix_endpoint()));
        northd.arg(format!("--ovnsb-db={}", southbound.unix_endpoint()));
        northd.arg(format!("--unixctl={}", self.sandbox.server.folder().join("northd").display()));
        let process = northd.arg("-vsyslog:off").stderr(Stdio::null()).spawn()?;
        Ok(Northd { process, _southbound: southbound })
    }

    /// Runs Postern, and waits until its webhooks are called and know the other Networks.
    pub fn serve(&self, mode: &str, values: &[&str]) -> Result<Postern> {
        let (mode, ovn) = (format!("modules.networks.mode={mode}"), format!("ovn.northbound={}", self.ovn.endpoint()));
        let postern = self.sandbox.serve(&[&[mode.as_str(), &ovn], values].concat())?;
        eventually("the webhooks answer", || {
            let said = self.try_apply("default", &plain("probe", "10.255.0.7/24"), true)?;
            let is_ready = said.contains("host bits") && said.contains("10.255.0.1/24") && !said.contains("not listed");
            is_ready.then_some(()).context(said)
        })?;
        Ok(postern)
    }

    /// The stored object and the warnings, or an error that holds the refusal.
    pub fn try_apply(&self, namespace: &str, object: &Value, dry_run: bool) -> Result<String> {
        let file = self.sandbox.server.folder().join("manifest.json");
        fs::write(&file, object.to_string())?;
        let mut kubectl = self.sandbox.server.command("kubectl");
        kubectl.args(["apply", "--validate=false", "-ojsonpath={.spec}", "--namespace", namespace, "-f"]).arg(file);
        let output = kubectl.args(dry_run.then_some("--dry-run=server")).output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), said);
        Ok(said)
    }

    pub fn create(&self, namespace: &str, object: &Value) -> Result<()> {
        self.sandbox.api.create(NETWORK, namespace, object).map(drop)
    }

    pub fn patch(&self, key: &str, patch: &Value) -> Result<()> {
        self.sandbox.api.patch(NETWORK, split(key).0, split(key).1, patch).map(drop)
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        self.sandbox.api.delete(NETWORK, split(key).0, split(key).1)
    }

    pub fn find(&self, key: &str) -> Result<Option<Value>> {
        self.sandbox.api.find(NETWORK, split(key).0, split(key).1)
    }

    pub fn until_state(&self, key: &str, state: &str) -> Result<()> {
        eventually(&format!("{key} is {state}"), || {
            let status = &self.find(key)?.context("it is gone")?["status"];
            ensure!(status["state"] == state, "it is {status}");
            Ok(())
        })
    }

    pub fn until_gone(&self, key: &str) -> Result<()> {
        eventually(&format!("{key} is gone"), || self.find(key)?.is_none().then_some(()).context("it is there"))
    }

    pub fn until_told(&self, key: &str, reason: &str, text: &str) -> Result<()> {
        let (namespace, name) = split(key);
        eventually(&format!("{key} has an event {reason} with {text:?}"), || {
            let events = self.sandbox.api.list(Kind::EVENT, namespace, "")?;
            let own = events.iter().filter(|event| event["involvedObject"]["name"] == name);
            let told: Vec<_> = own.map(|event| (event["reason"].text(), event["message"].text())).collect();
            ensure!(told.iter().any(|event| event.0 == reason && event.1.contains(text)), "it has {told:?}");
            Ok(())
        })
    }

    /// A column of the row with this name, without quotes. It is empty if there is no such row.
    pub fn cell(&self, table: &str, name: &str, column: &str) -> String {
        self.ovn.nbctl(&format!("--if-exists get {table} {name} {column}")).replace('"', "")
    }

    pub fn until_cell(&self, table: &str, name: &str, column: &str, wanted: &str) -> Result<()> {
        eventually(&format!("{table} {name} has {column} {wanted:?}"), || {
            let cell = self.cell(table, name, column);
            ensure!(cell == wanted, "it has {cell:?}");
            Ok(())
        })
    }

    /// The names of all switches, routers and ports that contain `part`, in order.
    pub fn names(&self, part: &str) -> Vec<String> {
        let mut names: Vec<_> = self.rows().iter().map(|row| row["name"].text().to_owned()).collect();
        names.retain(|name| name.contains(part));
        names.sort();
        names
    }

    /// Each row's `_version` changes with any write to it.
    pub fn rows(&self) -> Vec<Value> {
        TABLES.iter().flat_map(|table| self.ovn.select(table)).collect()
    }

    /// Adds a port as ovn4nfv does for a pod, and returns the address that ovn-northd gives it.
    pub fn attach(&self, switch: &str, port: &str) -> String {
        self.ovn.nbctl(&format!(
            "--wait=sb lsp-add {switch} {port} -- lsp-set-addresses {port} dynamic \
             -- set Logical_Switch_Port {port} external_ids:pod=true"
        ));
        let addresses = self.cell("Logical_Switch_Port", port, "dynamic_addresses");
        addresses.split_once(' ').map_or("", |(_mac, address)| address).to_owned()
    }
}

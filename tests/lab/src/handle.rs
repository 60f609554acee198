//! A running lab, as a test or a command sees it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::addresses::{CONTROL, Host, NORTHBOUND};
use crate::api::{Api, Json, Kind};
use crate::machine::OUTSIDE;
use crate::net::Net;
use crate::northbound;
use crate::process::{LAZY_GO, Run, SERIAL_GO};
use crate::state::{State, require_root};

#[derive(Clone)]
pub struct Lab {
    pub(crate) state: State,
    control: Arc<Net>,
    api: Arc<Api>,
}

impl Lab {
    /// Finds the lab that runs in `$POSTERN_LAB_DIR`, or else in the checkout's `.lab`.
    pub fn attach() -> Result<Self> {
        Self::attach_to(1)
    }

    /// Finds one of the labs of `lab up --labs`, which count from 1.
    pub fn attach_to(number: usize) -> Result<Self> {
        Self::at(State::locate()?.numbered(number))
    }

    /// The highest number for [`Lab::attach_to`].
    pub fn count() -> Result<usize> {
        Ok(State::locate()?.count())
    }

    pub(crate) fn at(state: State) -> Result<Self> {
        require_root("using the lab")?;
        let control = state.machine(CONTROL.name).net();
        let control = control.with_context(|| format!("no lab runs in {}", state.folder().display()))?;
        let api = control.enter(|| Api::connect(&state.path("kubeconfig")))?;
        Ok(Self { state, control: Arc::new(control), api: Arc::new(api) })
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The lab's folder, which holds `kubeconfig` and `logs/`.
    pub fn folder(&self) -> &Path {
        self.state.folder()
    }

    /// The network from which the API server, OVN and the nodes can be reached.
    pub fn control(&self) -> &Net {
        &self.control
    }

    /// The network of `outside`, `control`, a node, or the pod `namespace/name`.
    pub fn net(&self, target: &str) -> Result<Net> {
        let Some((namespace, name)) = target.split_once('/') else {
            if target != OUTSIDE && target != CONTROL.name && Host::node(target).is_none() {
                bail!("there is no {target}; name outside, control, node1, node2, node3 or a pod as namespace/name");
            }
            return self.state.machine(target).net();
        };
        let pod = self.api.get(Kind::POD, namespace, name)?;
        let node = Host::node(pod["spec"]["nodeName"].text()).with_context(|| format!("{target} is on no node"))?;
        let node = self.state.machine(node.name);
        if pod["spec"]["hostNetwork"] == true {
            return node.net();
        }
        let record = node.path(&format!("/run/lab/{}.netns", pod["metadata"]["uid"].text()))?;
        let path = fs::read_to_string(record).with_context(|| format!("{target} has no network yet"))?;
        // Seen from the host, the machine's link from /var/run to /run would lead to the host's /run.
        Net::open(&node.path(path.strip_prefix("/var").unwrap_or(&path))?)
    }

    /// A program of `lab tools`, or else of the host, aimed at the lab. Run it with [`Net::run`].
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let tool = self.state.path("cache/tools").join(&program);
        let mut command = Command::new(if tool.is_file() { &tool } else { program.as_ref() });
        command.env("KUBECONFIG", self.state.path("kubeconfig")).env("OVN_NB_DB", NORTHBOUND);
        command.env("OVN_SB_DB", format!("tcp:{}:6642", CONTROL.v4())).envs([LAZY_GO, SERIAL_GO]);
        for variable in ["KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            command.env(variable, self.state.path("clients"));
        }
        for variable in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(variable).env_remove(variable.to_uppercase());
        }
        command
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_with(arguments, "")
    }

    /// `kubectl` with `input` as its standard input.
    pub fn kubectl_with(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.control.enter(|| self.command("kubectl").args(arguments).feed(input))
    }

    /// Applies YAML or JSON, which may be indented as a whole. Nothing removes it; see [`crate::Scope::apply`].
    pub fn apply(&self, manifest: &str) -> Result<String> {
        self.kubectl_with(&["apply", "-f", "-"], &unindent(manifest))
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<String> {
        self.control.run(self.command("helm").args(arguments))
    }

    pub fn nbctl(&self, arguments: &[&str]) -> Result<String> {
        self.control.run(self.command("ovn-nbctl").arg("--timeout=60").args(arguments))
    }

    pub fn sbctl(&self, arguments: &[&str]) -> Result<String> {
        self.control.run(self.command("ovn-sbctl").arg("--timeout=60").args(arguments))
    }

    /// Waits until every chassis acts on what the northbound database holds now. All nodes must be running.
    pub fn settle(&self) -> Result<()> {
        self.nbctl(&["--wait=hv", "sync"]).map(drop)
    }

    /// A northbound table, with maps as objects, UUIDs as strings and sets as arrays (but a set of one is bare).
    pub fn rows(&self, table: &str) -> Result<Vec<Value>> {
        Ok(self.control.enter(|| northbound::select(&[table]))?.concat())
    }

    /// Runs `ip` with space-separated `arguments` in the network of a target of [`Lab::net`].
    pub fn ip(&self, target: &str, arguments: &str) -> Result<String> {
        self.net(target)?.run(self.command("ip").args(arguments.split_whitespace()))
    }

    /// The Postern binary under test: `$POSTERN_BIN`, or else the checkout's debug build.
    pub fn postern() -> PathBuf {
        let target =
            crate::state::setting("CARGO_TARGET_DIR").unwrap_or_else(|| crate::state::checkout().join("target"));
        crate::state::setting("POSTERN_BIN").unwrap_or_else(|| target.join("debug/postern"))
    }
}

/// Removes the indentation that all lines share.
pub fn unindent(text: &str) -> String {
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let margin = lines().map(|line| line.len() - line.trim_start_matches(' ').len()).min().unwrap_or_default();
    text.lines().flat_map(|line| [line.get(margin..).unwrap_or_default(), "\n"]).collect()
}

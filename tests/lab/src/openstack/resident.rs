//! The cloud that `MODULES=all` runs on `control`.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{OpenStack, call, cloud_secret, launcher, log_in, project};
use crate::addresses::{CONTROL, NODES, RELEASE_NAMESPACE};
use crate::api::Kind;
use crate::cache;
use crate::faults::Undo;
use crate::handle::Lab;

const KEYSTONE: u16 = 5000;
const NEUTRON: u16 = 9696;
const PROJECT: &str = "cluster";

fn server(port: u16) -> SocketAddr {
    SocketAddr::new(CONTROL.v4(), port)
}

/// The router of the lab's cloud.
pub struct Router {
    lab: Lab,
    token: String,
}

impl Router {
    /// The address of a port that no node of the lab has, for a Node that a test makes up.
    pub const SPARE_PORT: &str = "192.0.2.50";

    /// As `DESTINATION via NEXTHOP`, sorted.
    pub fn routes(&self) -> Result<Vec<String>> {
        let reply =
            self.lab.control().enter(|| call(server(NEUTRON), &self.token, "GET /v2.0/routers", Value::Null))?;
        Ok(project::routes(&reply.body["routers"][0]))
    }
}

impl Lab {
    pub fn cloud_router(&self) -> Result<Router> {
        Ok(Router { lab: self.clone(), token: self.control().enter(|| log_in(server(KEYSTONE), PROJECT))? })
    }

    /// Keeps the nodes from Keystone and Neutron until the result is dropped.
    pub fn without_cloud(&self) -> Result<Undo> {
        self.refuse("cloud", &format!("tcp dport {{ {KEYSTONE}, {NEUTRON} }}"))
    }

    fn has_cloud(&self) -> Result<bool> {
        self.control().enter(|| Ok(TcpStream::connect(server(NEUTRON)).is_ok()))
    }

    /// Dropping the result ends the cloud, unless it runs now.
    pub(crate) fn cloud_remover(&self) -> Result<Option<Undo>> {
        let lab = self.clone();
        let remove = move || {
            let end = "cd /lab; [ -e openstack/group ] || exit 0; kill -s KILL -- -$(cat openstack/group); rm openstack/group";
            lab.state.machine(CONTROL.name).shell(end)?;
            lab.api().delete(Kind::SECRET, RELEASE_NAMESPACE, "cloud")
        };
        Ok((!self.has_cloud()?).then(|| Undo::new(remove)))
    }

    /// Starts the cloud unless it runs, with a port for each node. Returns the module's chart values.
    pub(crate) fn cloud_routes(&self) -> Result<Value> {
        if !self.has_cloud()? {
            // Installing needs the host's network.
            let python = cache::openstack()?;
            self.control().enter(|| self.start_cloud(&python))?;
        }
        let conf = fs::read_to_string(self.state.path("openstack/cloud.conf"))
            .context("the lab's cloud was only half set up; run `make lab-down`, and start again")?;
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": RELEASE_NAMESPACE}});
        self.apply(&format!("{namespace}\n{}", cloud_secret("cloud.conf", &conf)))?;
        Ok(json!({"mode": "manage", "secretName": "cloud", "podCidrs": ["10.244.0.0/16", "fd00:244::/48"]}))
    }

    fn start_cloud(&self, python: &Path) -> Result<()> {
        let (folder, log) = (self.state.path("openstack"), self.state.path("logs/control.openstack.log"));
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        let init = self.state.machine(CONTROL.name).init()?;
        eprintln!("Starting Keystone and Neutron");
        // Among the machine's processes, so that it ends with them, but on the host's files, where Python is.
        let mut command = Command::new("nsenter");
        command.args(["--pid", "--target", &init.to_string(), "unshare", "--mount-proc", "setsid", "--fork"]);
        command.args(["sh", "-c", r#"echo $$ >"$0"; exec "$@""#]).arg(folder.join("group"));
        command.arg(python).arg(launcher()).stdin(Stdio::null());
        let cloud = OpenStack::start(command, &folder, &log, [KEYSTONE, NEUTRON].map(server))?;
        let project = cloud.project(PROJECT, &format!("http://{}", cloud.neutron))?;
        for node in NODES {
            project.add_port(&[&node.v4().to_string(), &node.v6().to_string()])?;
        }
        project.add_port(&[Router::SPARE_PORT])?;
        Ok(fs::write(folder.join("cloud.conf"), project.cloud_conf())?)
    }
}

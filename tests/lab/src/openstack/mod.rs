//! A real Keystone and Neutron, either for one test process or inside the lab.

mod http;
mod project;
mod resident;

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

pub use self::{http::Message, project::Project, resident::Router};
use crate::addresses::RELEASE_NAMESPACE;
use crate::api::Json;
use crate::api_server::free_ports;
use crate::cache;
use crate::state::checkout;
use crate::wait::{PATIENCE, within};

/// Of every user, and the secret of every application credential.
pub const PASSWORD: &str = "test-only";

#[derive(Clone)]
pub struct OpenStack {
    pub keystone: SocketAddr,
    pub neutron: SocketAddr,
    admin: String,
    /// A throwaway cloud ends when this closes its input, which even a killed test does.
    _launcher: Arc<Child>,
}

impl OpenStack {
    /// The cloud that this process's tests share, on loopback. It starts on first use, and ends with the process.
    pub fn shared() -> Result<&'static Self> {
        static CLOUD: LazyLock<Result<OpenStack>> = LazyLock::new(|| {
            let mut python = Command::new(cache::openstack()?);
            let folder = tempfile::Builder::new().prefix("postern-openstack").tempdir()?.keep();
            python.arg(launcher()).arg("--throwaway").stdin(Stdio::piped());
            let servers = free_ports()?.map(|port| (Ipv4Addr::LOCALHOST, port).into());
            OpenStack::start(python, &folder, &folder.join("log"), servers)
        });
        CLOUD.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn start(mut command: Command, folder: &Path, log: &Path, [keystone, neutron]: [SocketAddr; 2]) -> Result<Self> {
        command.arg(folder).args([keystone.ip().to_string(), keystone.port().to_string(), neutron.port().to_string()]);
        let file = File::create(log)?;
        let child = command.env_clear().env("PATH", "/usr/bin:/bin").stdout(file.try_clone()?).stderr(file).spawn()?;
        let mut this = Self { keystone, neutron, admin: String::new(), _launcher: Arc::new(child) };
        let listening = || Ok(TcpStream::connect(keystone).and(TcpStream::connect(neutron))?);
        // Starting takes most of a minute of processor time, and the labs come first at that.
        within(PATIENCE * 5, "Keystone and Neutron listen", listening)
            .with_context(|| fs::read_to_string(log).unwrap_or_default())?;
        this.admin = log_in(keystone, "admin")?;
        Ok(this)
    }

    fn identity(&self, line: &str, body: Value) -> Result<Value> {
        Ok(call(self.keystone, &self.admin, line, body)?.body)
    }

    fn network_as(&self, token: &str, line: &str, body: Value) -> Result<Value> {
        Ok(call(self.neutron, token, &line.replacen(' ', " /v2.0/", 1), body)?.body)
    }
}

/// A token of the user `name` for the project `name`.
fn log_in(keystone: SocketAddr, name: &str) -> Result<String> {
    let domain = json!({"id": "default"});
    let login = json!({"auth": {
        "identity": {"methods": ["password"], "password": {"user": {"name": name, "domain": domain, "password": PASSWORD}}},
        "scope": {"project": {"name": name, "domain": domain}},
    }});
    call(keystone, "", "POST /v3/auth/tokens", login)?.headers.remove("x-subject-token").context("no token")
}

fn launcher() -> std::path::PathBuf {
    checkout().join("tests/lab/assets/openstack/launch.py")
}

fn call(server: SocketAddr, token: &str, line: &str, body: Value) -> Result<Message> {
    let mut request = Message::request(line, body);
    request.headers.extend((!token.is_empty()).then(|| ("x-auth-token".into(), token.into())));
    let reply = request.send(server).with_context(|| line.to_owned())?;
    ensure!((200..300).contains(&reply.status()), "{line}: {} {}", reply.start, reply.body);
    Ok(reply)
}

fn id(object: &Value) -> String {
    object["id"].text().to_owned()
}

/// The Secret `cloud` in the release's namespace, with one file.
pub fn cloud_secret(key: &str, text: &str) -> Value {
    let metadata = json!({"name": "cloud", "namespace": RELEASE_NAMESPACE});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: text}})
}

//! A throwaway etcd and API server on loopback. Nothing else runs, so nothing else writes.

use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use kube::core::Request;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::addresses::{RELEASE, RELEASE_NAMESPACE};
use crate::api::{Api, Kind};
use crate::process::{LAZY_GO, Run, joined};
use crate::state::{setting, sha256};
use crate::wait::eventually;

/// Needs neither root nor the lab: only `etcd` and `kube-apiserver` in `$POSTERN_TOOLS` or on `PATH`.
pub struct ApiServer {
    server: Option<Daemon>,
    etcd: Daemon,
    folder: TempDir,
    ports: [u16; 3],
}

impl ApiServer {
    /// Returns once the server is ready and has the release's namespace.
    pub fn start() -> Result<Self> {
        let (folder, ports) = (TempDir::new()?, free_ports()?);
        let etcd = start_etcd(folder.path(), ports)?;
        let mut this = Self { server: None, etcd, folder, ports };
        this.write_credentials()?;
        this.resume()?;
        let namespace = json!({"metadata": {"name": RELEASE_NAMESPACE}});
        with_api(&this.kubeconfig("admin"), |api| api.create(Kind::NAMESPACE, "", &namespace))?;
        Ok(this)
    }

    /// Kills the API server. Its objects and its port stay for [`resume`](Self::resume).
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Copies etcd's files as a crash would leave them.
    pub fn back_up(&self) -> Result<()> {
        let etcd = Pid::from_raw(self.etcd.child.id().try_into()?);
        kill(etcd, Signal::SIGSTOP)?;
        let copied = Command::new("cp").args(["-r", "etcd", "backup"]).current_dir(self.folder()).run();
        kill(etcd, Signal::SIGCONT)?;
        copied.map(drop)
    }

    /// Takes etcd back to the last [`back_up`](Self::back_up), revision and all, and restarts the API server.
    pub fn restore(&mut self) -> Result<()> {
        self.stop();
        self.etcd.child.kill().and_then(|()| self.etcd.child.wait())?;
        fs::remove_dir_all(self.folder().join("etcd"))?;
        fs::rename(self.folder().join("backup"), self.folder().join("etcd"))?;
        self.etcd = start_etcd(self.folder(), self.ports)?;
        self.resume()
    }

    pub fn resume(&mut self) -> Result<()> {
        let [store, _, port] = self.ports;
        // No controller makes service accounts here, so pods must do without.
        let arguments = format!(
            "--etcd-servers=http://127.0.0.1:{store} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens \
             --allow-privileged --authorization-mode=RBAC --service-account-issuer=test \
             --service-account-key-file=server.crt \
             --service-account-signing-key-file=server.key --disable-admission-plugins=ServiceAccount"
        );
        let mut command = tool("kube-apiserver");
        // With the largest benchmark's objects, lazy collection would take more memory than the machine has.
        command.env("GOMEMLIMIT", "12GiB");
        let mut server = Daemon::start(command.args(arguments.split_whitespace()), self.folder(), "kube-apiserver")?;
        with_api(&self.kubeconfig("admin"), |api| {
            eventually("the API server is ready", || {
                if let Err(stopped) = self.etcd.check().and(server.check()) {
                    return Ok(Err(stopped));
                }
                let request = Request::new("").get("readyz", &kube::api::GetParams::default())?;
                api.run(|client| async move { client.request_text(request).await }).map(Ok)
            })?
        })
        .map(drop::<String>)?;
        self.server = Some(server);
        Ok(())
    }

    /// Holds `server.crt`, which is its own CA, and is removed with the server.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.ports[2])
    }

    /// `user` is `admin`, or `postern`, who has only what is granted to the release's service account.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.folder().join(format!("{user}.kubeconfig"))
    }

    /// Makes a service account with a `ClusterRole` of these rules. Returns a token, and a kubeconfig that has it.
    pub fn account(&self, namespace: &str, name: &str, rules: &Value) -> Result<(String, PathBuf)> {
        let (rbac, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name}));
        let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": name});
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name});
        let items = json!([
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": name}},
            {"apiVersion": rbac, "kind": "ClusterRole", "metadata": metadata, "rules": rules},
            {"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": metadata, "subjects": [subject], "roleRef": role},
        ]);
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?;
        let token = self.command("kubectl").args(["create", "token", name, "--namespace", namespace]).run()?;
        self.write_kubeconfig(name, token.trim())?;
        Ok((token.trim().into(), self.kubeconfig(name)))
    }

    /// `kubectl` or `helm`, as the administrator.
    pub fn command(&self, program: &str) -> Command {
        let mut command = tool(program);
        command.env("KUBECONFIG", self.kubeconfig("admin")).env("HOME", self.folder());
        command
    }

    /// Objects that name no namespace go into `default`.
    pub fn apply(&self, manifests: &str) -> Result<()> {
        self.command("kubectl").args(["apply", "--server-side", "--force-conflicts", "-f-"]).feed(manifests).map(drop)
    }

    /// How many pages of lists of a resource, in all namespaces, it has served since its start.
    pub fn pages_served(&self, resource: &str) -> Result<usize> {
        let metrics = self.command("kubectl").args(["get", "--raw", "/metrics"]).run()?;
        let resource = format!("resource=\"{resource}\"");
        let parts = ["apiserver_request_total{code=\"200\"", &resource, "scope=\"cluster\"", "verb=\"LIST\""];
        let lines = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum())
    }

    fn write_kubeconfig(&self, user: &str, token: &str) -> Result<()> {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url(), "certificate-authority": "server.crt"}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        });
        Ok(fs::write(self.kubeconfig(user), kubeconfig.to_string())?)
    }

    fn write_credentials(&self) -> Result<()> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(self.folder().join("server.crt"), made.cert.pem())?;
        fs::write(self.folder().join("server.key"), made.signing_key.serialize_pem())?;
        let account = format!("system:serviceaccount:{RELEASE_NAMESPACE}:{RELEASE},2");
        let mut tokens = Vec::new();
        for (user, identity) in [("admin", "admin,1,system:masters"), ("postern", &account)] {
            let token = sha256(&rcgen::KeyPair::generate()?.serialize_der());
            self.write_kubeconfig(user, &token)?;
            tokens.push(format!("{token},{identity}\n"));
        }
        Ok(fs::write(self.folder().join("tokens"), tokens.concat())?)
    }
}

fn start_etcd(folder: &Path, [store, peer, _]: [u16; 3]) -> Result<Daemon> {
    let arguments = format!(
        "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000 --listen-peer-urls=http://127.0.0.1:{peer} \
         --listen-client-urls=http://127.0.0.1:{store} --advertise-client-urls=http://127.0.0.1:{store}"
    );
    Daemon::start(tool("etcd").args(arguments.split_whitespace()), folder, "etcd")
}

/// On a thread of its own, because the client blocks and the caller may be asynchronous.
fn with_api<T: Send>(kubeconfig: &Path, work: impl FnOnce(&Api) -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| joined(scope.spawn(|| work(&Api::connect(kubeconfig)?))))
}

/// A command that finds programs in `$POSTERN_TOOLS` first, and knows of no cluster and no proxy.
pub fn tool(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = setting("POSTERN_TOOLS").into_iter().chain(env::split_paths(&path));
    let mut command = Command::new(program);
    command.env("PATH", env::join_paths(folders).unwrap_or_default()).env("KUBECONFIG", "/dev/null").envs([LAZY_GO]);
    for proxy in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
        command.env_remove(proxy);
    }
    command
}

/// Free ports of loopback, which no other caller gets while this process lives.
///
/// They lie below the kernel's own choices, or another test's connection could take one before its server starts.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    // The UDP port of the same number is the claim, which other processes see too.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |port: &u16| {
        let Ok(socket) = UdpSocket::bind(("127.0.0.1", *port)) else { return false };
        CLAIMS.lock().push(socket);
        // It does not listen, or a program that another thread is starting could hold the port for a moment.
        let trial = Socket::new(Domain::IPV4, Type::STREAM, None);
        let address = SocketAddr::from(([127, 0, 0, 1], *port)).into();
        trial.and_then(|trial| trial.set_reuse_address(true).and_then(|()| trial.bind(&address))).is_ok()
    };
    let (mut ports, mut free) = ([0; N], (20_000..30_000).filter(claim));
    for port in &mut ports {
        *port = free.next().context("no port of loopback from 20000 to 29999 is free")?;
    }
    Ok(ports)
}

/// A process that logs to a file, and is killed when dropped.
pub struct Daemon {
    pub child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(command: &mut Command, folder: &Path, name: &str) -> Result<Self> {
        let (file, log) = tempfile::Builder::new().prefix(name).suffix(".log").tempfile_in(folder)?.keep()?;
        let child = command.current_dir(folder).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot run {name}; set POSTERN_TOOLS"))?, log })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn check(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the process of {} ended with {status}:\n{}", self.log.display(), self.log()),
            None => Ok(()),
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

//! A gateway pod, run as the controller's Deployment runs it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use agent::settings::{METRICS_PORT, Settings};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

use crate::namespace::{Namespace, Process, command, until};

const POSTERN: &str = env!("CARGO_BIN_EXE_postern");

pub struct Replica {
    pub pod: Namespace,
    folder: TempDir,
}

impl Replica {
    /// With no interface, and empty settings.
    pub fn new() -> Self {
        let replica = Self { pod: Namespace::new(), folder: TempDir::new().unwrap() };
        fs::create_dir(replica.file("run")).unwrap();
        replica.write("");
        replica
    }

    /// The flag of a pod for egress addresses, once the file `key` has been written.
    fn key_flag(&self) -> Option<String> {
        self.file("key").exists().then(|| format!("--key-file={}", self.file("key").display()))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the settings file in one step, as the kubelet does.
    pub fn write(&self, content: &str) {
        fs::write(self.file("next.json"), content).unwrap();
        fs::rename(self.file("next.json"), self.file("settings.json")).unwrap();
    }

    pub fn configure(&self, settings: &Settings) {
        self.write(&serde_json::to_string(settings).unwrap());
    }

    pub fn init(&self) {
        self.pod.run(command(POSTERN).args(["agent", "init"]).args(self.key_flag())).unwrap();
    }

    pub fn start(&self) -> Process {
        let log = File::options().create(true).append(true).open(self.file("log")).unwrap();
        let mut agent = self.confined();
        agent.stdout(log.try_clone().unwrap()).stderr(log);
        self.pod.enter(|| {
            make_read_only_except(&self.file("run"));
            Process::start(&mut agent)
        })
    }

    fn confined(&self) -> Command {
        let mut agent = command("setpriv");
        agent.args(["--no-new-privs", "--inh-caps=-all", "--bounding-set=-all,+net_admin,+net_raw", POSTERN, "agent"]);
        agent.args(self.key_flag());
        agent.env("POSTERN_AGENT_SETTINGS", self.file("settings.json")).env("POSTERN_AGENT_RUN_DIR", self.file("run"));
        // A pod inherits nothing from a developer's shell, and the log's last line must be the cause of an exit.
        agent.env_remove("RUST_BACKTRACE").env_remove("RUST_LIB_BACKTRACE").env_remove("RUST_LOG");
        agent
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap_or_default()
    }

    pub fn readiness(&self) -> Result<String, String> {
        self.pod.run(self.confined().arg("ready"))
    }

    #[track_caller]
    pub fn until_ready(&self) {
        until("the pod is ready", || self.readiness().is_ok());
    }

    #[track_caller]
    pub fn until_not_ready(&self, cause: &str) {
        until(&format!("the probe says {cause:?}"), || self.readiness().is_err_and(|said| said.contains(cause)));
    }

    /// The value of a series, named without `postern_agent_`.
    pub fn metric(&self, series: &str) -> Option<u64> {
        let mut stream = self.pod.enter(|| TcpStream::connect(("127.0.0.1", METRICS_PORT))).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let prefix = format!("postern_agent_{series} ");
        response.lines().find_map(|line| line.strip_prefix(&prefix)).map(|value| value.parse().unwrap())
    }

    /// Waits until `act` has made a counter grow.
    #[track_caller]
    pub fn counts(&self, series: &str, act: impl FnOnce()) {
        let before = self.metric(series).unwrap();
        act();
        until(&format!("{series} grows"), || self.metric(series).unwrap() > before);
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The agent's log:\n{}", self.log());
        }
    }
}

/// Gives the calling thread mounts of its own, like those of an unprivileged container with a read-only root.
fn make_read_only_except(writable: &Path) {
    let change =
        |source: Option<&Path>, target: &Path, flags| mount(source, target, None::<&str>, flags, None::<&str>).unwrap();
    let (root, sysctls) = (Path::new("/"), Path::new("/proc/sys"));
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    change(None, root, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    for path in [writable, sysctls] {
        change(Some(path), path, MsFlags::MS_BIND);
    }
    for path in [root, sysctls] {
        change(None, path, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY);
    }
}

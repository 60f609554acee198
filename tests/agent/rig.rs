//! A gateway pod between two networks, run as the controller's Deployment runs it.
//!
//! ```text
//! vpc [pod] ── [net1] pod [eth0] ── [pod] outside
//! ```
//!
//! The pod's interfaces are named the wrong way round on purpose, and it has no routes but the connected ones.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use agent::settings::{self, METRICS_PORT, Settings, Side};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

use crate::namespace::{Namespace, Process, command, until};
use crate::traffic::{Connection, Echo, ip};

const POSTERN: &str = env!("CARGO_BIN_EXE_postern");

/// The addresses of one family.
pub struct Family {
    pub label: &'static str,
    pub router: &'static str,
    pub internal: &'static str,
    pub external: &'static str,
    pub gateway: &'static str,
    pub server: &'static str,
    /// Two sources behind the router, and one in the pod's own subnet.
    pub sources: [&'static str; 3],
    networks: [&'static str; 2],
    /// Covers the whole VPC.
    private: &'static str,
}

pub const V4: Family = Family {
    label: "ipv4",
    router: "10.16.0.1",
    internal: "10.16.0.10",
    external: "198.51.100.10",
    gateway: "198.51.100.1",
    server: "203.0.113.7",
    sources: ["10.17.0.5", "10.18.0.5", "10.16.8.5"],
    networks: ["10.16.0.0/16", "198.51.100.0/24"],
    private: "10.0.0.0/8",
};

pub const V6: Family = Family {
    label: "ipv6",
    router: "fd00:10:16::1",
    internal: "fd00:10:16::10",
    external: "2001:db8:1::10",
    gateway: "2001:db8:1::1",
    server: "2001:db8:2::7",
    sources: ["fd00:10:17::5", "fd00:10:18::5", "fd00:10:16::805"],
    networks: ["fd00:10:16::/112", "2001:db8:1::/64"],
    private: "fd00::/16",
};

pub const BOTH: [&Family; 2] = [&V4, &V6];

pub fn settings(families: &[&Family]) -> Settings {
    let side = |network: &str, gateway| Side { network: network.parse().unwrap(), gateway: ip(gateway) };
    let path = |family: &&Family| settings::Path {
        internal: side(family.networks[0], family.router),
        external: side(family.networks[1], family.gateway),
    };
    Settings { families: families.iter().map(path).collect(), ..Settings::default() }
}

/// Both families, with the sources at these indexes untranslated.
pub fn untranslated(indexes: &[usize]) -> Settings {
    let sources = BOTH.iter().flat_map(|family| indexes.iter().map(|index| ip(family.sources[*index]).into()));
    Settings { untranslated: sources.collect(), ..settings(&BOTH) }
}

pub struct Rig {
    pub vpc: Namespace,
    pub pod: Namespace,
    pub outside: Namespace,
    folder: TempDir,
    _echo: Echo,
}

impl Rig {
    /// The pod as the CNI plugins and the kubelet leave it, with empty settings.
    pub fn new() -> Self {
        let [vpc, pod, outside] = [(); 3].map(|()| Namespace::new());
        for (name, peer) in [("net1", &vpc), ("eth0", &outside)] {
            pod.ip(&format!("link add {name} type veth peer name pod netns {}", peer.path()));
            pod.ip(&format!("link set {name} up"));
            peer.ip("link set pod up");
        }
        outside.enter(|| fs::write("/proc/sys/net/ipv6/conf/pod/keep_addr_on_down", "1")).unwrap();
        for Family { router, internal, external, gateway, server, sources, networks, private, .. } in BOTH {
            let [inner, outer] = networks.map(|network| network.split_once('/').unwrap().1);
            pod.ip(&format!("address add {internal}/{inner} dev net1"));
            pod.ip(&format!("address add {external}/{outer} dev eth0"));
            vpc.ip(&format!("address add {router}/{inner} dev pod"));
            for (source, link) in sources.iter().zip(["lo", "lo", "pod"]) {
                vpc.ip(&format!("address add {source} dev {link}"));
            }
            vpc.ip(&format!("route add default via {internal}"));
            outside.ip(&format!("address add {gateway}/{outer} dev pod"));
            outside.ip(&format!("address add {server} dev lo"));
            outside.ip(&format!("route add {private} via {external}"));
        }
        let rig = Self { _echo: Echo::start(&outside), vpc, pod, outside, folder: TempDir::new().unwrap() };
        fs::create_dir(rig.file("run")).unwrap();
        rig.write("");
        rig
    }

    /// A pod that is ready.
    pub fn serving(settings: &Settings) -> (Self, Process) {
        let rig = Self::new();
        rig.init();
        rig.configure(settings);
        let agent = rig.start();
        rig.until_ready();
        (rig, agent)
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
        self.pod.run(command(POSTERN).args(["agent", "init"])).unwrap();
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

    /// Makes the pod's neighbour cache hold a MAC that nobody has for an internal address.
    pub fn misdirect(&self, address: &str) {
        self.pod.ip(&format!("neighbour replace {address} dev net1 lladdr 02:00:00:00:00:99 nud permanent"));
    }

    /// Connects to the outside server.
    pub fn connect(&self, family: &Family, source: usize) -> Connection {
        Connection::open(&self.vpc, family.sources[source], family.server).unwrap()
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

impl Drop for Rig {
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

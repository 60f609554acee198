//! Starts northbound database servers, and reads and edits them without the client under test.

#![allow(dead_code, reason = "each test target that includes this file uses a part of it")]

use std::{
    env, fs,
    io::{BufReader, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const DATABASE: &str = "OVN_Northbound";
const SCHEMA: &str = "ovn-nb.ovsschema";
const PATIENCE: Duration = Duration::from_mins(1);

/// An `ovsdb-server` with a folder of its own. Dropping it ends the process.
pub struct Server {
    folder: TempDir,
    pub address: SocketAddr,
    scheme: &'static str,
    options: Vec<String>,
    process: Option<Child>,
}

impl Server {
    /// A standalone server with an empty database.
    pub fn start() -> Self {
        Self::with_schema(&schema())
    }

    pub fn with_schema(schema: &Value) -> Self {
        Self::created(schema).launched()
    }

    /// A standalone server that listens with TLS and wants a client certificate from `ca`.
    pub fn with_tls(ca: &Path, cert: &Path, key: &Path) -> Self {
        let mut server = Self::created(&schema());
        server.scheme = "ssl";
        let files = [("ca-cert", ca), ("certificate", cert), ("private-key", key)];
        server.options = files.map(|(option, file)| format!("--{option}={}", file.display())).into();
        server.launched()
    }

    /// The members of a Raft cluster, once all have joined.
    pub fn cluster(size: usize) -> Vec<Self> {
        let first = format!("tcp:{}", free_address());
        let member = |index| {
            let server = Self::blank();
            let mut command = tool("ovsdb-tool");
            if index == 0 {
                command.arg("create-cluster").arg(server.path("db")).arg(schema_file(SCHEMA)).arg(&first);
            } else {
                let local = format!("tcp:{}", free_address());
                command.arg("join-cluster").arg(server.path("db")).args([DATABASE, &local, &first]);
            }
            run(&mut command);
            let server = server.launched();
            wait("a member joins", || server.status("connected"));
            server
        };
        (0..size).map(member).collect()
    }

    fn blank() -> Self {
        let folder = TempDir::new().unwrap();
        Self { folder, address: free_address(), scheme: "tcp", options: Vec::new(), process: None }
    }

    fn created(schema: &Value) -> Self {
        let server = Self::blank();
        fs::write(server.path("schema"), schema.to_string()).unwrap();
        run(tool("ovsdb-tool").arg("create").arg(server.path("db")).arg(server.path("schema")));
        server
    }

    fn launched(mut self) -> Self {
        self.restart();
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The `tcp:` or `ssl:` endpoint, which stays the same across restarts.
    pub fn endpoint(&self) -> String {
        format!("{}:{}", self.scheme, self.address)
    }

    pub fn unix_endpoint(&self) -> String {
        format!("unix:{}", self.path("socket").display())
    }

    /// Kills the process, as a crash would.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().ok();
            process.wait().ok();
        }
    }

    pub fn restart(&mut self) {
        self.stop();
        let process = tool("ovsdb-server")
            .arg(self.path("db"))
            .arg(format!("--remote=p{}", self.unix_endpoint()))
            .arg(format!("--remote=p{}:{}:{}", self.scheme, self.address.port(), self.address.ip()))
            .arg(format!("--unixctl={}", self.path("control").display()))
            .arg("-vsyslog:off")
            .args(&self.options)
            .env("OVS_RUNDIR", self.folder.path())
            .stderr(fs::File::create(self.path("log")).unwrap())
            .spawn();
        self.process = Some(process.expect("cannot run ovsdb-server; set POSTERN_TOOLS"));
        wait("ovsdb-server answers", || {
            let exit = self.process.as_mut().unwrap().try_wait().unwrap();
            assert!(exit.is_none(), "ovsdb-server ended: {}", fs::read_to_string(self.path("log")).unwrap());
            self.call("socket", "list_dbs", &json!([])).is_some()
        });
    }

    /// Suspends the process. Its connections stay open and fall silent.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.as_ref().unwrap().id().try_into().unwrap()), signal).unwrap();
    }

    pub fn backup(&self) -> Vec<u8> {
        fs::read(self.path("db")).unwrap()
    }

    pub fn restore(&mut self, backup: &[u8]) {
        self.stop();
        fs::write(self.path("db"), backup).unwrap();
        self.restart();
    }

    pub fn is_leader(&self) -> bool {
        self.status("leader") && self.status("connected")
    }

    fn status(&self, column: &str) -> bool {
        let select =
            json!({"op": "select", "table": "Database", "where": [["name", "==", DATABASE]], "columns": [column]});
        self.call("socket", "transact", &json!(["_Server", select]))
            .is_some_and(|result| result[0]["rows"][0][column] == true)
    }

    /// Runs a command as `ovs-appctl` would.
    pub fn control(&self, command: &str, arguments: &[&str]) -> String {
        self.call("control", command, &json!(arguments)).unwrap().as_str().unwrap().to_owned()
    }

    /// Runs `ovn-nbctl`. Arguments are split at spaces.
    pub fn nbctl(&self, arguments: &str) -> String {
        self.nbctl_with(&arguments.split_whitespace().collect::<Vec<_>>())
    }

    pub fn nbctl_with(&self, arguments: &[&str]) -> String {
        let database = format!("--db={}", self.unix_endpoint());
        run(tool("ovn-nbctl").args([&database, "--no-leader-only", "--timeout=60", "-vsyslog:off"]).args(arguments))
    }

    /// Runs an array of RFC 7047 operations and returns their results, or the first error.
    pub fn try_transact(&self, operations: &Value) -> Result<Vec<Value>, Value> {
        let params = [&[json!(DATABASE)], operations.as_array().unwrap().as_slice()].concat();
        let results: Vec<Value> =
            serde_json::from_value(self.call("socket", "transact", &params.into()).unwrap()).unwrap();
        results.iter().find(|result| !result["error"].is_null()).cloned().map_or(Ok(results), Err)
    }

    pub fn transact(&self, operations: &Value) -> Vec<Value> {
        self.try_transact(operations).unwrap()
    }

    /// Every row of a table, in the order of UUIDs. `_version` changes with each write to a row.
    pub fn select(&self, table: &str) -> Vec<Value> {
        let mut results = self.transact(&json!([{"op": "select", "table": table, "where": []}]));
        let mut rows: Vec<Value> = serde_json::from_value(results[0]["rows"].take()).unwrap();
        rows.sort_by_cached_key(|row| row["_uuid"].to_string());
        rows
    }

    /// `None` if the server is not listening.
    fn call(&self, socket: &str, method: &str, params: &Value) -> Option<Value> {
        let mut stream = UnixStream::connect(self.path(socket)).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(json!({"id": 0, "method": method, "params": params}).to_string().as_bytes()).ok()?;
        let mut reply: Value =
            serde_json::Deserializer::from_reader(BufReader::new(stream)).into_iter().next()?.ok()?;
        assert!(reply["error"].is_null(), "{method}: {reply}");
        Some(reply["result"].take())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The position of a cluster's leader, once it has one.
pub fn leader(members: &[Server]) -> usize {
    let mut found = None;
    wait("a leader is elected", || {
        found = members.iter().position(Server::is_leader);
        found.is_some()
    });
    found.unwrap()
}

/// Blocks until the condition holds.
pub fn wait(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn schema() -> Value {
    schema_of(SCHEMA)
}

pub fn schema_of(name: &str) -> Value {
    serde_json::from_slice(&fs::read(schema_file(name)).unwrap()).unwrap()
}

fn schema_file(name: &str) -> PathBuf {
    let folders = tools().chain(["/usr/share/ovn", "/usr/local/share/ovn"].map(PathBuf::from));
    let mut files = folders.map(|folder| folder.join(name));
    files.find(|file| file.exists()).unwrap_or_else(|| panic!("cannot find {name}; set POSTERN_TOOLS"))
}

/// Each server gets a loopback address of its own, so that nothing takes its port while it is down.
fn free_address() -> SocketAddr {
    let ip = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

fn tools() -> impl Iterator<Item = PathBuf> {
    env::var_os("POSTERN_TOOLS").map(PathBuf::from).into_iter()
}

pub fn tool(program: &str) -> Command {
    let path = tools().map(|folder| folder.join(program)).find(|path| path.exists());
    let mut command = Command::new(path.unwrap_or_else(|| program.into()));
    command.stdin(Stdio::null());
    command
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; set POSTERN_TOOLS"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

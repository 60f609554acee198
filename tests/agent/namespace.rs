//! Network namespaces that have no name, and so vanish with the test, and the programs that run in them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Long enough for a busy machine; nothing that works waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("cannot create a network namespace; run these tests as root");
            std::fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        let namespace = thread::spawn(create).join().unwrap();
        namespace.ip("link set lo up");
        namespace
    }

    /// Sockets that `work` opens and programs that it starts stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let inside = scope.spawn(|| {
                setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
                work()
            });
            inside.join().unwrap()
        })
    }

    /// What `ip` takes after `netns`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn ip(&self, arguments: &str) -> String {
        self.run(command("ip").args(arguments.split_whitespace())).unwrap_or_else(|why| panic!("ip {arguments}: {why}"))
    }

    /// Standard output on success, and standard error otherwise.
    pub fn run(&self, command: &mut Command) -> Result<String, String> {
        let output = self.enter(|| command.output()).unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

/// A command that finds programs in `$POSTERN_TOOLS` first.
pub fn command(program: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::var_os("POSTERN_TOOLS").map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    let mut command = Command::new(program);
    command.env("PATH", env::join_paths(folders).unwrap());
    command
}

/// A program that is killed when the test ends.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn terminate(&self) {
        kill(Pid::from_raw(self.id().try_into().unwrap()), Signal::SIGTERM).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    pub fn exit(&mut self) -> ExitStatus {
        until("the process exits", || !self.is_running());
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn throughout(span: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while began.elapsed() < span {
        assert!(holds(), "after {:?} it is no longer true that {what}", began.elapsed());
        thread::sleep(Duration::from_millis(20));
    }
}

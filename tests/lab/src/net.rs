//! Running code in a network namespace.

use std::fs::File;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};

use crate::echo::{Connection, Server};
use crate::process::{Run, joined};

/// The network of a machine or a pod.
#[derive(Debug)]
pub struct Net(File);

impl Net {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        File::open(path).map(Self).with_context(|| format!("cannot open the network namespace {}", path.display()))
    }

    /// Moves the calling thread there for good.
    pub(crate) fn join(&self) -> Result<()> {
        setns(&self.0, CloneFlags::CLONE_NEWNET).context("cannot enter a network namespace, which needs root")
    }

    /// Sockets, threads and programs that `work` creates stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| joined(scope.spawn(|| self.join().and_then(|()| work()))))
    }

    /// Runs a program of the host, and returns its standard output.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        self.enter(|| command.run())
    }

    /// Opens a TCP connection to the echo server at `server`.
    pub fn connect(&self, server: IpAddr) -> Result<Connection> {
        self.enter(|| Connection::open(server))
    }

    /// The source address that the echo server at `server` sees on a new TCP connection.
    pub fn seen_as(&self, server: IpAddr) -> Result<IpAddr> {
        self.connect(server)?.seen_as()
    }

    /// Runs an echo server here until it is dropped.
    pub fn serve(&self) -> Result<Server> {
        self.enter(Server::start)
    }
}

//! Running code in a network namespace.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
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

    /// The body of the answer to an HTTP GET, which must succeed.
    pub fn get(&self, server: impl ToSocketAddrs + Send, path: &str) -> Result<String> {
        let (mut stream, mut response) = (self.enter(|| Ok(TcpStream::connect(server)?))?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "{response}");
        Ok(body.into())
    }

    /// Runs an echo server here until it is dropped.
    pub fn serve(&self) -> Result<Server> {
        self.enter(Server::start)
    }
}

//! The exec probe and its other end. They talk over a socket, which unlike a file cannot outlive the agent's answer.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::sync::watch;

const SOCKET: &str = "ready.sock";
const READY: &str = "ready";

/// The pod can forward, or the reason why not.
pub type Readiness = Result<(), String>;

pub fn ask(run_dir: &Path) -> anyhow::Result<()> {
    let path = run_dir.join(SOCKET);
    let mut stream = std::os::unix::net::UnixStream::connect(&path)
        .with_context(|| format!("the agent is not running: cannot connect to {}", path.display()))?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).context("the agent does not answer")?;
    match answer.as_str() {
        READY => Ok(()),
        "" => bail!("the agent is stopping"),
        cause => bail!("{cause}"),
    }
}

pub fn listen(run_dir: &Path) -> anyhow::Result<UnixListener> {
    let path = run_dir.join(SOCKET);
    // An earlier run of this container leaves its socket behind. If it cannot go, binding says why.
    let _ = std::fs::remove_file(&path);
    UnixListener::bind(&path).with_context(|| format!("cannot listen in {}, which must be writable", run_dir.display()))
}

pub async fn answer(listener: UnixListener, readiness: watch::Receiver<Readiness>) -> anyhow::Result<()> {
    loop {
        match listener.accept().await {
            Ok((mut stream, _)) => {
                let answer = readiness.borrow().clone().err().unwrap_or_else(|| READY.to_owned());
                // The kubelet may have given up on this probe.
                let _ = stream.write_all(answer.as_bytes()).await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a readiness probe");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

//! Three modules beside the programs that they follow. `make originals` runs these, and `docs/lab.md` says what it needs.
//!
//! Each test gives one seeded history to two clusters, of which one has the original and the other Postern, and compares
//! what they write after every step. A Postern in `observe` runs beside the original, and must have nothing to change.

mod antrea;
mod kubeslice;
mod openstack;

use std::{
    env,
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use lab::{Daemon, Postern, Run, Sandbox, eventually, throughout, tool};

const SEEDS: [u64; 3] = [1, 2, 3];
/// Longer than the originals take to answer a change.
const QUIET: Duration = Duration::from_secs(5);

fn folder() -> Result<PathBuf> {
    let routes = fs::read_to_string("/proc/thread-self/net/route")?;
    ensure!(routes.lines().count() <= 1, "these programs must have loopback alone; run `make originals`");
    env::var_os("POSTERN_ORIGINALS").map(PathBuf::from).context("set POSTERN_ORIGINALS; see docs/lab.md")
}

fn program(name: &str, kubeconfig: &Path) -> Result<Command> {
    let mut command = tool(folder()?.join("bin").join(name));
    command.env_clear().env("KUBECONFIG", kubeconfig);
    Ok(command)
}

fn define(sandbox: &Sandbox, project: &str) -> Result<()> {
    let crds = folder()?.join("crds").join(project);
    sandbox.server.command("kubectl").args(["apply", "--server-side", "--force-conflicts", "-f"]).arg(crds).run()?;
    sandbox.server.command("kubectl").args(["wait", "--for=condition=Established", "crd", "--all"]).run().map(drop)
}

/// A running original. Dropping it prints the end of its log, which a test shows only if it fails.
struct Original(Daemon);

impl Original {
    fn start(command: &mut Command, sandbox: &Sandbox) -> Result<Self> {
        Daemon::start(command, sandbox.server.folder(), "original").map(Self)
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        let log = self.0.log();
        eprintln!("the original:\n{}", &log[log.ceil_char_boundary(log.len().saturating_sub(6000))..]);
    }
}

/// Waits until the original and Postern have written the same, and the `observer` would change nothing.
fn until_alike<T: PartialEq + Debug>(
    step: &str,
    observer: &Postern,
    written: impl Fn() -> Result<[T; 2]>,
) -> Result<T> {
    eventually(&format!("the two agree after {step}"), || {
        let [original, ours] = written()?;
        ensure!(original == ours, "the original wrote\n{original:?}\nand Postern\n{ours:?}");
        ensure!(observer.metric("postern_pending_changes")? == 0, "observe would change something");
        Ok(original)
    })
}

/// Waits until Postern has stopped writing, and returns how many writes it has tried.
fn until_quiet(postern: &Postern) -> Result<u64> {
    postern.until_logged("reconciling")?;
    eventually("Postern is quiet", || {
        let before = postern.metric("postern_writes_total")?;
        throughout(QUIET, "it writes nothing", || {
            (postern.metric("postern_writes_total")? == before).then_some(()).context("it did")
        })?;
        Ok(before)
    })
}

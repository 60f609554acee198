//! Runs programs, and waits for conditions.

use std::{
    fmt::Display,
    process::Stdio,
    time::{Duration, Instant},
};

use tokio::{io::AsyncWriteExt, process::Command};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/postern");
pub const NAMESPACE: &str = "postern-system";
/// The values that have no default.
pub const REQUIRED: &str =
    "--set=agent.image=localhost/postern:agent,ovn.northbound=tcp:127.0.0.1:6641,preflight.enabled=false";

const PATIENCE: Duration = Duration::from_mins(3);

/// What the program printed, or what it complained of.
pub async fn output(command: &mut Command, input: &str) -> Result<String, String> {
    let started =
        command.kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child =
        started.unwrap_or_else(|error| panic!("cannot run {}: {error}", command.as_std().get_program().display()));
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// The chart's manifests, with each of `values` given to `--set`.
pub async fn render(values: &[&str]) -> Result<String, String> {
    let mut helm = Command::from(lab::tool("helm"));
    helm.args(["template", "postern", CHART, "--namespace", NAMESPACE, REQUIRED]);
    output(helm.args(values.iter().map(|value| format!("--set={value}"))), "").await
}

pub async fn eventually<T, E: Display>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(()).ok_or("it never held")).await;
}

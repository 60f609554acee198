//! Runs `nft`.

use std::process::Stdio;

use anyhow::{Context, bail};
use tokio::io::AsyncWriteExt;

pub async fn load(script: &str) -> anyhow::Result<()> {
    let mut nft = tokio::process::Command::new("nft")
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run nft, which the agent's image must have on its PATH")?;
    let mut stdin = nft.stdin.take().context("nft has no standard input")?;
    let write = async move { stdin.write_all(script.as_bytes()).await };
    let (written, output) = tokio::join!(write, nft.wait_with_output());
    let output = output.context("cannot wait for nft")?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        bail!(
            "nft failed ({}); the container needs NET_ADMIN, and the node's kernel nf_tables with NAT: {}",
            output.status,
            stderr.lines().next().unwrap_or("it gave no reason")
        );
    }
    written.context("cannot send the rules to nft")
}

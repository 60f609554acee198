//! The main job in one screen. Each step checks what it shows.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};

use crate::addresses::OUTSIDE_V4;
use crate::api::Json;
use crate::gateway::Gateway;
use crate::handle::Lab;
use crate::machine::OUTSIDE;
use crate::pod::Pod;
use crate::scope::Scope;
use crate::wait::PATIENCE;

const NAMESPACE: &str = "demo";
const ADDRESS: &str = "198.51.100.99";
const ADDRESS_V6: &str = "2001:db8:1::99";
/// The download: so many blocks, with a pause after each.
const BLOCKS: usize = 400;
const BLOCK_BYTES: usize = 32 << 10;
const PAUSE: Duration = Duration::from_millis(10);

fn spec(address: &str) -> String {
    format!(
        "replicas: 2
external: {{subnet: external}}
egressIPs: [{address}, \"{ADDRESS_V6}\"]
sources:
  - pods: {{podSelector: {{matchLabels: {{app: api}}}}}}
bfd: {{minRX: 100, minTX: 100}}"
    )
}

/// Has `pod` download from the outside host, and calls `midway` in the middle. Returns the longest wait for a block.
fn download(lab: &Lab, pod: &Pod, midway: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let listener = lab.net(OUTSIDE)?.enter(|| Ok(TcpListener::bind((OUTSIDE_V4, 0))?))?;
    let mut stream = pod.net()?.enter(|| Ok(TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let (mut served, _) = listener.accept()?;
    let block = |number: usize| number.to_be_bytes().repeat(BLOCK_BYTES / size_of::<usize>());
    thread::spawn(move || {
        (0..BLOCKS).try_for_each(|number| served.write_all(&block(number)).map(|()| thread::sleep(PAUSE)))
    });
    let (mut midway, mut longest, mut received) = (Some(midway), Duration::ZERO, vec![0; BLOCK_BYTES]);
    for number in 0..BLOCKS {
        midway.take_if(|_| number == BLOCKS / 2).map(|act| act()).transpose()?;
        let began = Instant::now();
        stream.read_exact(&mut received).context("the download broke")?;
        ensure!(received == block(number), "block {number} is corrupt");
        longest = longest.max(began.elapsed());
    }
    Ok(longest)
}

fn indented(text: &str) {
    text.trim_end().lines().for_each(|line| println!("   {line}"));
}

pub fn show(lab: &Lab) -> Result<()> {
    Scope::clear(lab, NAMESPACE)?;
    // Kept, so that there is something to look at afterwards.
    let scope = std::mem::ManuallyDrop::new(lab.scope_named(NAMESPACE)?);

    println!("\n1. Without a gateway, a pod leaves the cluster with its node's address.");
    let pod = scope.pod("api").label("app", "api").start()?;
    pod.until_seen_as_node(OUTSIDE_V4)?;
    println!("   {OUTSIDE_V4} sees {} as {} ({})", pod.target(), pod.seen_as(OUTSIDE_V4)?, pod.node.name);

    println!("\n2. kubectl apply refuses a gateway with a mistyped address.");
    let refusal = scope.refusal(&Gateway::manifest("payments", &spec("198.51.10.99")))?;
    ensure!(refusal.contains("spec.egressIPs"), "the gateway was refused for another reason: {refusal}");
    indented(&refusal);

    println!("\n3. The corrected gateway becomes Ready.");
    indented(&spec(ADDRESS));
    let gateway = scope.gateway("payments", &spec(ADDRESS))?;
    gateway.ready()?;
    println!();
    indented(&scope.kubectl(&["get", "vpcegressgateways.postern.dev"])?);

    println!("\n4. The same pod now leaves with the gateway's address.");
    pod.until_seen_as(OUTSIDE_V4, ADDRESS.parse()?)?;
    println!("   {OUTSIDE_V4} sees {} as {}", pod.target(), pod.seen_as(OUTSIDE_V4)?);

    println!("\n5. The replica that holds the address is killed in the middle of a download.");
    let [(holder, net), (standby, _)] = &gateway.replicas()?[..] else { anyhow::bail!("there are not two replicas") };
    let longest = download(lab, &pod, || Ok(kill(net.agent()?, Signal::SIGKILL)?))?;
    println!("   killed the agent of {holder}");
    println!(
        "   all {} KiB arrived, and the longest pause was {} ms",
        BLOCKS * BLOCK_BYTES / 1024,
        longest.as_millis()
    );
    gateway.until("has another holder", |it| {
        it["status"]["members"].items().iter().any(|it| it["pod"] == **standby && it["egressIPs"][0] == ADDRESS)
    })?;
    println!("   {standby} holds {ADDRESS} now");

    let env = lab.folder().join("env");
    println!(
        "\nThe lab is still running. Try `. {}; lab seen demo/api`, and end it with `make lab-down`.",
        env.display()
    );
    Ok(())
}

//! Traffic through two gateways that differ in one setting.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use lab::{Gateway, Net, OUTSIDE_V4, PATIENCE, Scope, eventually};

use crate::figures::Figures;

const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_secs(1);
const CONNECTING_THREADS: usize = 4;

/// The client is on node1 and the replicas are not, so that both gateways' packets cross the same tunnel.
pub fn gateway(scope: &Scope, name: &str, more: &str) -> Result<(Gateway, lab::Pod)> {
    let spec = format!(
        "{{replicas: 2, external: {{subnet: external}}, bfd: {{enabled: true, minRX: 100, minTX: 100}}, {more}
          sources: [{{pods: {{podSelector: {{matchLabels: {{app: {name}}}}}}}}}],
          workload: {{nodeSelector: [{{matchExpressions: [{{key: kubernetes.io/hostname, operator: NotIn, values: [node1]}}]}}]}}}}"
    );
    let gateway = scope.gateway(name, &spec)?;
    gateway.ready()?;
    let client = scope.pod(name).label("app", name).node("node1").start()?;
    eventually("the client reaches the outside", || client.seen_as(OUTSIDE_V4))?;
    Ok((gateway, client))
}

/// A second of one TCP stream to the outside.
pub fn megabits(client: &Net, outside: &Net) -> Result<f64> {
    let listener = outside.enter(|| Ok(TcpListener::bind((OUTSIDE_V4, 0))?))?;
    let mut sending = client.enter(|| Ok(TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?))?;
    let (mut receiving, began) = (listener.accept()?.0, Instant::now());
    thread::spawn(move || {
        let block = vec![0; 64 << 10];
        while began.elapsed() < ROUND && sending.write_all(&block).is_ok() {}
    });
    let kilobytes = u32::try_from(io::copy(&mut receiving, &mut io::sink())? / 1000)?;
    Ok(f64::from(kilobytes) * 8.0 / 1000.0 / began.elapsed().as_secs_f64())
}

/// A second of TCP connections, each of which carries one byte and is closed by both sides.
pub fn connections(client: &Net, outside: &Net) -> Result<f64> {
    let began = Instant::now();
    let one_after_another = || {
        let listener = outside.enter(|| Ok(TcpListener::bind((OUTSIDE_V4, 0))?))?;
        client.enter(|| {
            let mut count = 0_u32;
            while began.elapsed() < ROUND {
                let mut stream = TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?;
                listener.accept()?.0.write_all(b"!")?;
                ensure!(stream.read_to_end(&mut Vec::new())? == 1, "a connection lost its byte");
                count += 1;
            }
            Ok(f64::from(count) / began.elapsed().as_secs_f64())
        })
    };
    thread::scope(|threads| {
        let all: Vec<_> = (0..CONNECTING_THREADS).map(|_| threads.spawn(one_after_another)).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// Sets `<name>_ratio` to the rate of side 0 against that of side 1, and the two rates.
pub fn compare(figures: &mut Figures, name: &str, rate: impl Fn(usize) -> Result<f64>, shrink: usize) -> Result<()> {
    // In turn, and each first equally often, so that a drift of the machine's speed falls on both.
    let mut sums = [0.0; 2];
    for side in (0..ROUNDS / shrink).flat_map(|round| [round % 2, 1 - round % 2]) {
        sums[side] += rate(side)? / f64::from(u32::try_from(ROUNDS / shrink)?);
    }
    figures.decimal(&format!("{name}_rate"), sums[0]);
    figures.decimal(&format!("{name}_floor_rate"), sums[1]);
    figures.at_least(&format!("{name}_ratio"), sums[0] / sums[1]);
    Ok(())
}

//! Where records are written. Each output has a queue of fixed length, and loses what does not fit.

use std::{io::Write, path::PathBuf, sync::Arc};

use hyper::Uri;
use parking_lot::Mutex;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::otlp::Exporter;
use crate::{
    egress::flows::{Loss, Record, Store},
    runtime::{Host, run_on_thread},
};

const QUEUE: usize = 100_000;
const LINES_AT_ONCE: usize = 1000;

#[derive(Clone, Debug)]
pub struct FlowLogs {
    pub stdout: bool,
    /// How many records each replica keeps.
    pub retained: usize,
    /// Where to post them, and a folder that may have `ca.crt` and `authorization`.
    pub otlp: Option<(Uri, Option<PathBuf>)>,
}

pub struct Outputs(Vec<(Loss, Sender<Arc<Record>>)>);

impl Outputs {
    pub fn start(config: FlowLogs, store: &Arc<Mutex<Store>>, host: &mut Host) -> Self {
        let mut queues = Vec::new();
        let mut queue = |loss| {
            let (sender, receiver) = channel(QUEUE);
            queues.push((loss, sender));
            (receiver, store.clone())
        };
        if config.stdout {
            let (records, store) = queue(Loss::Stdout);
            // Nothing waits for this thread, as a pipe that nobody reads would block it for good.
            std::thread::spawn(move || print(records, &store));
        }
        if let Some((uri, secret)) = config.otlp {
            let (records, store) = queue(Loss::Otlp);
            host.spawn(run_on_thread(Exporter { uri, secret, store }.run(records)));
        }
        Self(queues)
    }

    pub fn send(&self, record: &Arc<Record>, store: &mut Store) {
        for (loss, _) in self.0.iter().filter(|(_, queue)| queue.try_send(record.clone()).is_err()) {
            store.lose([record], *loss);
        }
    }
}

fn print(mut queue: Receiver<Arc<Record>>, store: &Mutex<Store>) {
    let mut records = Vec::new();
    while queue.blocking_recv_many(&mut records, LINES_AT_ONCE) > 0 {
        let text: String = records.iter().map(|record| record.line().json()).collect();
        if std::io::stdout().write_all(text.as_bytes()).is_err() {
            store.lock().lose(&records, Loss::Stdout);
        }
        records.clear();
    }
}

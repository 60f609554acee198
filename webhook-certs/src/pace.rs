//! When the next pass runs.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};

use crate::error::Error;

/// The longest wait between passes. Timers stop while a machine is suspended, and a watch can die in silence.
pub(crate) const RESYNC: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// Yields whenever something may have changed.
pub(crate) type Changes = BoxStream<'static, ()>;

pub(crate) fn watch(api: Api<DynamicObject>, name: &str) -> Changes {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let name = name.to_owned();
    let events = watcher(api, config).default_backoff().filter_map(move |event| {
        let event = event.inspect_err(|error| tracing::warn!(name, %error, "a certificate watch failed"));
        std::future::ready(event.ok().map(drop))
    });
    events.boxed()
}

pub(crate) struct Pace {
    changes: futures::stream::SelectAll<Changes>,
    interval: Duration,
    retry: Duration,
}

impl Pace {
    pub fn new(changes: Vec<Changes>, interval: Duration) -> Self {
        Self { changes: futures::stream::select_all(changes), interval, retry: FIRST_RETRY }
    }

    /// `outcome` is that of the last pass, which may ask for the next one to come early.
    pub async fn wait(&mut self, outcome: Result<Option<Duration>, Error>) {
        let pause = match outcome {
            Ok(wanted) => {
                self.retry = FIRST_RETRY;
                wanted.unwrap_or(self.interval)
            }
            Err(error) => {
                if error.is_lost_race() {
                    tracing::debug!(%error, "another writer was first");
                } else {
                    tracing::warn!(%error, "cannot bring the webhook certificate up to date");
                }
                self.retry = (self.retry * 2).min(RESYNC);
                self.retry
            }
        };
        // The floor bounds the write rate if some other injector insists on a different bundle.
        tokio::time::sleep(FIRST_RETRY).await;
        let _ = tokio::time::timeout(pause.min(self.interval), self.changes.next()).await;
        while self.changes.next().now_or_never().flatten().is_some() {}
    }
}

//! Finds a usable server, and another when that one fails.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use super::{
    Endpoint, Error, Limits, Link, Location, Replica,
    error::Fault,
    member::Progress,
    session::{Resumption, Session},
    shared::{Commands, Shared},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(LONGEST_PAUSE)
    .with_jitter()
    .without_max_times();

/// A leader that is behind was either deposed or restored from a backup. If it is still the only leader after this many
/// rounds of all endpoints, it was restored.
const ROUNDS_BEFORE_REWIND: u32 = 5;

pub(crate) async fn run<R: Replica>(
    mut location: Location,
    limits: Limits,
    shared: Arc<Shared<R>>,
    mut commands: Commands,
) {
    let mut resumption = Resumption::default();
    let mut backoff = BACKOFF.build();
    let mut pause = Duration::ZERO;
    let mut reasons = BTreeMap::new();
    let (mut sessions, mut stale_rounds, mut saw_stale) = (0, 0, false);

    for attempt in 0.. {
        let current = location.borrow().clone();
        let config = match current {
            Ok(config) => config,
            Err(reason) => {
                publish(&shared, Link::Down { reason });
                tokio::select! {
                    () = sleep(LONGEST_PAUSE) => continue,
                    Ok(()) = location.changed() => continue,
                    () = refuse(&shared, &mut commands) => return,
                }
            }
        };
        let endpoints = config.endpoints.as_slice();
        let index = attempt % endpoints.len();
        let endpoint = &endpoints[index];
        reasons.retain(|index, _| *index < endpoints.len());
        let open = async {
            sleep(std::mem::take(&mut pause)).await;
            Session::open(endpoint, &config, limits, &shared, &mut resumption).await
        };
        let opened = tokio::select! {
            opened = open => opened,
            () = refuse(&shared, &mut commands) => return,
        };
        let fault = match opened {
            Ok(mut session) => {
                sessions += 1;
                (stale_rounds, saw_stale) = (0, false);
                reasons.clear();
                tracing::info!(database = R::DATABASE, %endpoint, "connected");
                publish(&shared, Link::Up { session: sessions });
                let began = Instant::now();
                let ended = tokio::select! {
                    ended = session.serve(&mut commands) => ended,
                    () = until_unlisted(endpoint, &mut location) => Err(Fault::Unusable("it is no longer listed".into())),
                };
                let Err(fault) = ended else { return };
                if began.elapsed() > LONGEST_PAUSE {
                    backoff = BACKOFF.build();
                }
                // Before the session drops its callers, so that they wake to a link that is down.
                publish(&shared, Link::Down { reason: format!("{endpoint}: {fault}") });
                fault
            }
            Err(fault) => fault,
        };

        saw_stale |= matches!(fault, Fault::Stale { .. });
        let reason = format!("{endpoint}: {fault}");
        if reasons.get(&index) != Some(&reason) {
            tracing::warn!(database = R::DATABASE, "{reason}");
            reasons.insert(index, reason);
        }
        publish(&shared, Link::Down { reason: reasons.values().cloned().collect::<Vec<_>>().join("; ") });

        if index + 1 == endpoints.len() {
            pause = backoff.next().unwrap_or(LONGEST_PAUSE);
            stale_rounds = if std::mem::take(&mut saw_stale) { stale_rounds + 1 } else { 0 };
            if stale_rounds >= ROUNDS_BEFORE_REWIND {
                tracing::warn!(database = R::DATABASE, "the cluster went back in time; taking it as restored");
                resumption.progress = Progress::default();
            }
        }
    }
}

/// New certificates do not end a session, as the server may get its own later than the client.
async fn until_unlisted(endpoint: &Endpoint, location: &mut Location) {
    let unlisted = location.wait_for(|now| now.as_ref().is_ok_and(|now| !now.endpoints.as_slice().contains(endpoint)));
    if unlisted.await.is_err() {
        std::future::pending::<()>().await;
    }
}

fn publish<R>(shared: &Shared<R>, link: Link) {
    let mut status = shared.status.lock();
    if status.link != link {
        if let Link::Up { session } = link {
            status.stats.reconnects = session - 1;
        }
        status.link = link;
        status.locks.clear();
        shared.changed.notify_one();
    }
}

/// Fails each command at once, until the last client is gone.
async fn refuse<R>(shared: &Shared<R>, commands: &mut Commands) {
    while let Some((_, answer)) = commands.recv().await {
        if let Link::Down { reason } = &shared.status.lock().link {
            answer.send(Err(Error::Down(reason.clone()))).ok();
        }
    }
}

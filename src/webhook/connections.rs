//! The open connections. A newcomer is always let in, since it may be the API server; when the table is full, the
//! address with the most connections loses the one that has been quiet for longest.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::limits;

#[derive(Default)]
pub(super) struct Connections(Vec<Arc<Connection>>);

impl Connections {
    pub(super) fn admit(&mut self, peer: IpAddr) -> Arc<Connection> {
        // A connection's task holds the other references.
        self.0.retain(|connection| Arc::strong_count(connection) > 1);
        if self.0.len() >= limits::CONNECTIONS {
            self.evict();
        }
        let activity = Mutex::new(Activity { at: Instant::now(), requested: false });
        let connection = Arc::new(Connection { peer, activity, evicted: CancellationToken::new() });
        self.0.push(Arc::clone(&connection));
        connection
    }

    fn evict(&mut self) {
        let mut counts = HashMap::<IpAddr, usize>::new();
        for connection in &self.0 {
            *counts.entry(connection.peer).or_default() += 1;
        }
        let rank =
            |connection: &Connection| (std::cmp::Reverse(counts[&connection.peer]), connection.activity.lock().at);
        if let Some((index, _)) = self.0.iter().enumerate().min_by_key(|(_, connection)| rank(connection)) {
            self.0.remove(index).evicted.cancel();
        }
    }
}

pub(super) struct Connection {
    pub(super) peer: IpAddr,
    activity: Mutex<Activity>,
    evicted: CancellationToken,
}

struct Activity {
    at: Instant,
    requested: bool,
}

impl Connection {
    /// Only whole headers count as activity, so trickling bytes does not keep a connection alive.
    pub(super) fn request_began(&self) {
        *self.activity.lock() = Activity { at: Instant::now(), requested: true };
    }

    /// Completes when the connection has been evicted or quiet for too long.
    pub(super) async fn expired(&self) {
        let timeout = async {
            while self.deadline() > Instant::now() {
                tokio::time::sleep_until(self.deadline()).await;
            }
        };
        self.evicted.run_until_cancelled(timeout).await;
    }

    fn deadline(&self) -> Instant {
        let activity = self.activity.lock();
        activity.at + if activity.requested { limits::IDLE_TIMEOUT } else { limits::FIRST_REQUEST_TIMEOUT }
    }
}

//! Limits how hard a module's writes press on the API server, because a review may have to ask that server too.

use std::{pin::pin, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

/// Requests that are sent without waiting for another's answer.
const AT_ONCE: usize = 2;
/// A request that takes longer is likely waiting for something else, such as a webhook, and so lets the next one go.
const PATIENCE: Duration = Duration::from_millis(25);
/// With those that take longer.
const MOST_UNANSWERED: usize = 32;

pub(super) struct WritePacer {
    unanswered: Semaphore,
    recent: Semaphore,
}

impl Default for WritePacer {
    fn default() -> Self {
        Self { unanswered: Semaphore::new(MOST_UNANSWERED), recent: Semaphore::new(AT_ONCE) }
    }
}

impl WritePacer {
    /// Requests begin in the order of these calls.
    pub async fn send<T>(&self, request: impl Future<Output = T>) -> T {
        let _unanswered = self.unanswered.acquire().await;
        let (recent, mut request) = (self.recent.acquire().await, pin!(request));
        if let Ok(answer) = timeout(PATIENCE, &mut request).await {
            return answer;
        }
        drop(recent);
        request.await
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::pending};

    use futures::{FutureExt, future::join_all};
    use tokio::sync::Notify;

    use super::*;

    #[tokio::test]
    async fn requests_that_hang_let_others_begin_a_few_at_a_time() {
        let (pacer, begun, full) = (WritePacer::default(), Cell::new(0), Notify::new());
        let hang = || async {
            begun.set(begun.get() + 1);
            if begun.get() == MOST_UNANSWERED {
                full.notify_one();
            }
            pending::<()>().await;
        };
        let mut all = pin!(join_all((0..2 * MOST_UNANSWERED).map(|_| pacer.send(hang()))));
        assert!(all.as_mut().now_or_never().is_none());
        assert!(begun.get() < MOST_UNANSWERED, "all began at once");
        tokio::select! {
            _ = &mut all => unreachable!("no request is answered"),
            () = full.notified() => {}
        }
        assert!(timeout(4 * PATIENCE, all).await.is_err());
        assert_eq!(begun.get(), MOST_UNANSWERED);
    }
}

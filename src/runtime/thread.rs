//! Gives a future that computes for long stretches a thread of its own.
//!
//! `block_in_place` would spare the runtime's threads too, but it starts more of them whenever the machine is busy, and
//! each thread keeps a heap.

use std::{panic::resume_unwind, thread};

use tokio::{runtime::Handle, sync::oneshot};

/// Stops the thread at its next wait, and returns only then.
struct ThreadGuard {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl ThreadGuard {
    fn join(&mut self) -> thread::Result<()> {
        self.stop = None;
        self.thread.take().map_or(Ok(()), thread::JoinHandle::join)
    }
}

impl Drop for ThreadGuard {
    fn drop(&mut self) {
        self.join().ok();
    }
}

/// Runs `work` on the current runtime's timers and sockets. Once this future has been dropped, so has `work`.
pub async fn run_on_thread(work: impl Future<Output = ()> + Send + 'static) {
    let ((stop, stopped), (alive, ended)) = (oneshot::channel(), oneshot::channel::<()>());
    let runtime = Handle::current();
    let thread = thread::spawn(move || {
        let _alive = alive;
        runtime.block_on(async {
            tokio::select! {
                biased;
                _ = stopped => {}
                () = work => {}
            }
        });
    });
    let mut guard = ThreadGuard { stop: Some(stop), thread: Some(thread) };
    ended.await.ok();
    guard.join().unwrap_or_else(|panic| resume_unwind(panic));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn the_work_is_gone_once_its_task_has_been_aborted() {
        let (witness, (tell, told)) = (Arc::new(()), oneshot::channel());
        let held = witness.clone();
        let task = tokio::spawn(run_on_thread(async move {
            tell.send(thread::current().id()).unwrap();
            std::future::pending::<()>().await;
            drop(held);
        }));
        assert_ne!(told.await.unwrap(), thread::current().id());
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
        assert_eq!(Arc::strong_count(&witness), 1);
    }

    #[tokio::test]
    async fn a_panic_reaches_the_task() {
        let panic = tokio::spawn(run_on_thread(async { panic!("broken") })).await.unwrap_err().into_panic();
        assert_eq!(panic.downcast_ref(), Some(&"broken"));
    }
}

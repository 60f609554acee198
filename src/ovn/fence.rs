//! Keeps a deposed leader from writing.

use super::{Cache, Link, Ovn};

/// The session in which the right to write was last made sure of.
#[derive(Debug, Default)]
pub struct Fence(Option<u64>);

impl Fence {
    /// Takes OVN's lock and only then awaits `confirm`, which asks who holds the Lease. A deposed leader may get the
    /// lock for a moment, but it never passes the second step, and the true leader takes the lock back.
    ///
    /// Returns the session that can be written to. While that holds the lock, neither step is repeated.
    pub async fn secure<C: Cache>(
        &mut self,
        ovn: &Ovn<C>,
        confirm: impl Future<Output = Result<(), String>>,
    ) -> Result<u64, String> {
        let session = match ovn.link() {
            Link::Up { session } => session,
            Link::Down { reason } => return Err(reason),
        };
        if self.0.take() != Some(session) || !ovn.fenced() {
            ovn.fence().await.map_err(|error| error.to_string())?;
            confirm.await.map_err(|reason| format!("cannot confirm the right to write: {reason}"))?;
        }
        Ok(*self.0.insert(session))
    }
}

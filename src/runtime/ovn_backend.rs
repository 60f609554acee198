//! Shows OVN to a step, and carries out its requests.

use super::{
    Runtime,
    step::{LockError, OvnReply, OvnRequest, OvnSeen},
};
use crate::ovn::{Cache, Ovn};

pub struct OvnBackend<C> {
    pub ovn: Ovn<C>,
    pub runtime: Runtime,
}

impl<C: Cache> OvnBackend<C> {
    pub fn view<T>(&self, read: impl FnOnce(OvnSeen<C>) -> T) -> T {
        // The link first: a session is up only once the cache holds its contents.
        let (link, locked) = (self.ovn.link(), self.ovn.is_locked());
        let cache = self.ovn.read();
        read(OvnSeen { changes: cache.take_changes(), cache: &cache, link, locked })
    }

    pub async fn send(&self, request: OvnRequest) -> OvnReply {
        match request {
            OvnRequest::Lock => OvnReply::Locked(self.lock().await),
            OvnRequest::Commit(transaction) => {
                tracing::debug!(changes = ?transaction.describe(), "writing to OVN");
                self.runtime.metrics.wrote("ovn");
                OvnReply::Committed(self.ovn.commit(transaction).await)
            }
        }
    }

    async fn lock(&self) -> Result<(), LockError> {
        self.ovn.lock().await?;
        self.runtime.leadership.confirm().await.map_err(|error| LockError::Unconfirmed(error.to_string()))
    }
}

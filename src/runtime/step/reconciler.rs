//! The step that each module implements.

use k8s_openapi::jiff::Timestamp;

use super::Time;
use crate::api::{ApiWrite, Changes, Cluster, Event, Key, WriteResult};

/// A module's decisions. One is made each time that this process starts to lead, so its fields are only a cache.
pub trait Reconciler {
    /// What it sees of its backend, which is the system that it writes to besides the API server.
    type View<'a>;
    type Request;
    type Reply;

    /// Returns the writes to start, and when to be called again if nothing happens sooner. It reads no clock and takes
    /// no lock. Writes run side by side, so one that must follow another is returned only after the other's result.
    fn step(
        &mut self,
        seen: Observed<'_, Self::View<'_>, Self::Reply>,
        now: Time,
    ) -> (Vec<Write<Self::Request>>, Option<Time>);

    /// What has happened since the last call, for metrics.
    fn take_counts(&mut self) -> Counts;
}

pub struct Observed<'a, View, Reply> {
    /// Every table that the module watches has synced.
    pub cluster: &'a Cluster,
    /// Since the last step. The first step must look at everything.
    pub changes: &'a Changes,
    pub backend: View,
    pub results: Vec<Finished<Reply>>,
    /// The wall clock, which is only for what gets stored.
    pub date: Timestamp,
}

#[derive(Debug)]
pub enum Write<Request> {
    /// The key is that of the object on whose behalf it is made. It comes back with the result.
    Api(Key, ApiWrite),
    Backend(Request),
    Event(Event),
    /// All that `manage` would now change for one object, which is what `observe` returns in place of writes.
    Preview(Key, Vec<String>),
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most results are of the large kind")]
pub enum Finished<Reply> {
    Api(Key, ApiWrite, WriteResult),
    Backend(Reply),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub succeeded: u64,
    pub failed: u64,
    /// Objects with writes waiting or under way.
    pub queued: usize,
    /// Objects whose writes another controller undoes or refuses.
    pub contested: usize,
}

impl Counts {
    pub fn reconciled(&mut self, success: bool) {
        *if success { &mut self.succeeded } else { &mut self.failed } += 1;
    }
}

impl<Request> Write<Request> {
    pub fn map_backend<Other>(self, map: impl FnOnce(Request) -> Write<Other>) -> Write<Other> {
        match self {
            Self::Api(key, write) => Write::Api(key, write),
            Self::Backend(request) => map(request),
            Self::Event(event) => Write::Event(event),
            Self::Preview(key, changes) => Write::Preview(key, changes),
        }
    }
}

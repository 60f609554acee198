//! How far each deleted gateway has got.
//!
//! Whatever deletes a gateway often deletes its pods too, a moment before or after, and those go on sending until their
//! grace period ends. So the gateway first keeps all its sources for a few seconds, and then the pods that are terminating.

use std::collections::BTreeMap;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::{api::Key, egress::resolve::Deletion};

/// After the gateway's deletion, and after that of each of its pods. The API server rounds times down to a second.
const ALL_SOURCES_FOR: SignedDuration = SignedDuration::from_secs(6);
/// A pod that is deleted later than this after the gateway has nothing to do with it.
const RELATED_FOR: SignedDuration = SignedDuration::from_secs(60);

fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

#[derive(Debug)]
struct Deleted {
    uid: String,
    stage: Deletion,
    all_sources_until: Timestamp,
    related_until: Timestamp,
}

#[derive(Debug, Default)]
pub struct DeletionIndex(BTreeMap<Key, Deleted>);

impl DeletionIndex {
    /// `deleted` is the gateway's UID and when it was deleted, if it was.
    pub fn update(&mut self, key: &Key, deleted: Option<(&str, Timestamp)>, date: Timestamp) -> Deletion {
        let known = self.0.remove(key);
        let Some((uid, time)) = deleted else { return Deletion::default() };
        let deleted = known.filter(|known| known.uid == uid).unwrap_or_else(|| Deleted {
            uid: uid.into(),
            stage: Deletion::AllSources,
            // The API server's clock may be ahead.
            all_sources_until: after(time.min(date), ALL_SOURCES_FOR),
            related_until: after(time, RELATED_FOR),
        });
        self.0.entry(key.clone()).or_insert(deleted).stage
    }

    /// Has each gateway go through the stages again, when it is next updated.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A large workload takes a while to delete, so each of its pods puts off the end.
    pub fn note_deleted_source(&mut self, gateway: &Key, time: Timestamp) {
        if let Some(Deleted { all_sources_until, related_until, .. }) = self.0.get_mut(gateway) {
            *all_sources_until = after(time, ALL_SOURCES_FOR).min(*related_until).max(*all_sources_until);
        }
    }

    /// Moves each gateway on by at most one stage, and returns those that moved.
    pub fn advance(&mut self, date: Timestamp, has_pods: impl Fn(&Key) -> bool) -> Vec<Key> {
        let moved = self.0.iter_mut().filter_map(|(key, deleted)| {
            deleted.stage = match deleted.stage {
                Deletion::AllSources if date >= deleted.all_sources_until => {
                    Deletion::PodsDeletedBy(deleted.related_until)
                }
                Deletion::PodsDeletedBy(_) if !has_pods(key) => Deletion::Finished,
                _ => return None,
            };
            Some(key.clone())
        });
        moved.collect()
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.0.values().filter(|it| it.stage == Deletion::AllSources).map(|it| it.all_sources_until).min()
    }
}

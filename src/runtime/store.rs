//! The one copy of the cluster that a process keeps, and word of its changes.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::api::{Changes, Cluster, Key, View};

#[derive(Clone, Default)]
pub struct Store {
    pub cluster: Arc<RwLock<Cluster>>,
    inboxes: Arc<Mutex<Vec<Weak<Inbox>>>>,
}

/// The changes that one reader has not yet taken.
#[derive(Default)]
pub struct Inbox {
    changes: Mutex<Changes>,
    wake: Notify,
}

impl Inbox {
    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }

    /// Returns once something has changed since it last returned.
    pub async fn changed(&self) {
        self.wake.notified().await;
    }
}

impl Store {
    /// Collects changes until the inbox is dropped.
    pub fn subscribe(&self) -> Arc<Inbox> {
        let inbox = Arc::new(Inbox::default());
        let mut inboxes = self.inboxes.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(Arc::downgrade(&inbox));
        inbox
    }

    /// Stores an object, or the reason why it cannot be read. Wakes nobody if its view is as it was.
    pub fn apply<T: View>(&self, key: Key, view: Result<T, String>) {
        let mut cluster = self.cluster.write();
        let table = T::table_mut(&mut cluster);
        match view {
            Ok(view) if table.get(&key).is_some_and(|old| **old == view) && !table.undecodable.contains_key(&key) => {
                return;
            }
            Ok(view) => table.insert(key.clone(), view),
            Err(reason) => {
                tracing::warn!(kind = T::KIND.name, object = %key, reason, "cannot decode an object");
                table.undecodable.insert(key.clone(), reason);
            }
        }
        self.announce::<T>(&[key]);
    }

    pub fn delete<T: View>(&self, key: Key) {
        let mut cluster = self.cluster.write();
        if T::table_mut(&mut cluster).remove(&key) {
            self.announce::<T>(&[key]);
        }
    }

    /// Ends a listing. Objects that it did not name vanished while nobody watched.
    pub fn listed<T: View>(&self, seen: &HashSet<Key>) {
        let mut cluster = self.cluster.write();
        let table = T::table_mut(&mut cluster);
        let known = table.iter().map(|(key, _)| key).chain(table.undecodable.keys());
        let gone: Vec<Key> = known.filter(|key| !seen.contains(key)).cloned().collect();
        for key in &gone {
            table.remove(key);
        }
        table.whole = true;
        self.announce::<T>(&gone);
    }

    /// Runs under the cluster's write lock, so whoever holds the read lock finds inbox and tables in agreement.
    fn announce<T: View>(&self, keys: &[Key]) {
        for inbox in self.inboxes.lock().iter().filter_map(Weak::upgrade) {
            let mut changes = inbox.changes.lock();
            for key in keys {
                changes.note::<T>(key.clone());
            }
            inbox.wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::views::Subnet;

    fn changed(inbox: &Inbox) -> Vec<String> {
        inbox.take().of::<Subnet>().map(Key::to_string).collect()
    }

    fn store_with(names: &[&str]) -> (Store, Arc<Inbox>) {
        let store = Store::default();
        for name in names {
            store.apply(Key::global(*name), Ok(Subnet::default()));
        }
        let inbox = store.subscribe();
        (store, inbox)
    }

    #[test]
    fn only_a_view_that_differs_is_a_change() {
        let (store, inbox) = store_with(&["same", "other"]);
        store.apply(Key::global("same"), Ok(Subnet::default()));
        store.apply(Key::global("other"), Ok(Subnet { validated: true, ..Subnet::default() }));
        assert_eq!(changed(&inbox), ["other"]);
    }

    #[test]
    fn an_object_that_a_relist_lacks_is_deleted() {
        let (store, inbox) = store_with(&["kept", "gone"]);
        store.listed::<Subnet>(&[Key::global("kept")].into());
        assert_eq!(changed(&inbox), ["gone"]);
        let cluster = store.cluster.read();
        assert_eq!((cluster.subnets.len(), cluster.subnets.whole), (1, true));
    }

    #[test]
    fn an_undecodable_object_keeps_its_last_good_form_until_it_is_mended() {
        let (store, _) = store_with(&["odd"]);
        store.apply::<Subnet>(Key::global("odd"), Err("wrong type".into()));
        assert!(store.cluster.read().subnets.named("odd").is_some());
        assert_eq!(store.cluster.read().subnets.undecodable[&Key::global("odd")], "wrong type");
        store.apply(Key::global("odd"), Ok(Subnet::default()));
        assert!(store.cluster.read().subnets.undecodable.is_empty());
    }
}

//! The tables that watches fill, and word of their changes.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::api::{AnyView, Changes, Cluster, Key, KindLoader};

#[derive(Clone, Default)]
pub struct Store {
    /// Hold its lock only briefly: while a watch waits to write, so does every review.
    pub cluster: Arc<RwLock<Cluster>>,
    inboxes: Arc<Mutex<Vec<Weak<Inbox>>>>,
}

/// The changes that one reader has not yet taken.
pub struct Inbox {
    source: Arc<RwLock<Cluster>>,
    kinds: Vec<KindLoader>,
    changes: Mutex<Changes>,
    wake: Notify,
}

impl Inbox {
    /// Brings the reader's copy up to date, and returns what that changed.
    pub fn update(&self, copy: &mut Cluster) -> Changes {
        let source = self.source.read();
        let changes = std::mem::take(&mut *self.changes.lock());
        for loader in &self.kinds {
            let table = (loader.table_mut)(copy);
            changes.of_kind(loader.kind).for_each(|key| table.copy(&source, key));
            if (loader.table)(&source).is_synced() {
                table.set_synced();
            }
        }
        changes
    }

    /// Returns once something has changed since it last returned.
    pub async fn changed(&self) {
        self.wake.notified().await;
    }
}

impl Store {
    /// Fills `copy` with the tables of `kinds`, and collects their changes until the inbox is dropped.
    pub fn subscribe(&self, kinds: &[KindLoader], copy: &mut Cluster) -> Arc<Inbox> {
        let source = self.cluster.read();
        for loader in kinds {
            (loader.table_mut)(copy).copy_all(&source);
        }
        let (changes, wake) = (Mutex::default(), Notify::new());
        let inbox = Arc::new(Inbox { source: self.cluster.clone(), kinds: kinds.into(), changes, wake });
        let mut inboxes = self.inboxes.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(Arc::downgrade(&inbox));
        inbox
    }

    /// Stores an object, or the reason why it cannot be read. Wakes nobody if its view is as it was.
    pub fn apply(&self, loader: &KindLoader, key: Key, view: Result<AnyView, String>) {
        let mut cluster = self.cluster.write();
        if (loader.table_mut)(&mut cluster).store(key.clone(), view) {
            self.announce(loader, &[key]);
        }
    }

    pub fn delete(&self, loader: &KindLoader, key: Key) {
        let mut cluster = self.cluster.write();
        if (loader.table_mut)(&mut cluster).delete(&key) {
            self.announce(loader, &[key]);
        }
    }

    /// Ends a listing. Objects that it did not name vanished while nobody watched.
    pub fn listed(&self, loader: &KindLoader, seen: &HashSet<Key>) {
        // A copy is far quicker to make than to search, and only this kind's watch changes the table.
        let mut copy = Cluster::default();
        (loader.table_mut)(&mut copy).copy_all(&self.cluster.read());
        let gone: Vec<Key> = (loader.table)(&copy).all_keys().filter(|key| !seen.contains(key)).cloned().collect();
        let mut cluster = self.cluster.write();
        let table = (loader.table_mut)(&mut cluster);
        for key in &gone {
            table.delete(key);
        }
        table.set_synced();
        self.announce(loader, &gone);
    }

    /// Runs under the cluster's write lock, so whoever holds the read lock finds inbox and tables in agreement.
    fn announce(&self, loader: &KindLoader, keys: &[Key]) {
        let inboxes = self.inboxes.lock();
        for inbox in
            inboxes.iter().filter_map(Weak::upgrade).filter(|it| it.kinds.iter().any(|it| it.kind == loader.kind))
        {
            let mut changes = inbox.changes.lock();
            for key in keys {
                changes.note(loader.kind, key.clone());
            }
            inbox.wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::views::Subnet;

    const SUBNETS: KindLoader = KindLoader::of::<Subnet>();

    fn put(store: &Store, name: &str, validated: bool) {
        store.apply(&SUBNETS, Key::global(name), Ok(Arc::new(Subnet { validated, ..Subnet::default() })));
    }

    /// Makes a change to a store that holds `a` and `b`. Returns what a reader is told, and its copy.
    fn after(change: impl FnOnce(&Store)) -> (Vec<String>, Cluster) {
        let (store, mut copy) = (Store::default(), Cluster::default());
        put(&store, "a", false);
        put(&store, "b", false);
        let inbox = store.subscribe(&[SUBNETS], &mut copy);
        change(&store);
        (inbox.update(&mut copy).of::<Subnet>().map(Key::to_string).collect(), copy)
    }

    #[test]
    fn only_a_view_that_differs_is_a_change() {
        let (changed, copy) = after(|store| {
            put(store, "a", false);
            put(store, "b", true);
        });
        assert_eq!((changed, copy.subnets.named("b").unwrap().validated), (vec!["b".into()], true));
    }

    #[test]
    fn an_object_that_a_relist_lacks_is_deleted() {
        let (changed, copy) = after(|store| store.listed(&SUBNETS, &[Key::global("a")].into()));
        assert_eq!((changed, copy.subnets.len(), copy.subnets.synced), (vec!["b".into()], 1, true));
    }

    #[test]
    fn an_undecodable_object_keeps_its_last_good_form_until_it_is_corrected() {
        let spoil = |store: &Store| store.apply(&SUBNETS, Key::global("a"), Err("wrong type".into()));
        let (_, copy) = after(spoil);
        assert!(copy.subnets.named("a").is_some());
        assert_eq!(copy.subnets.undecodable[&Key::global("a")], "wrong type");
        let (_, copy) = after(|store| {
            spoil(store);
            put(store, "a", false);
        });
        assert!(copy.subnets.undecodable.is_empty());
    }
}

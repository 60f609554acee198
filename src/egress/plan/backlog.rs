//! Spreads the first rows of many gateways over several transactions, because one takes many times its size in memory.
//!
//! Gateways that overlap stay together. A batch that touches present rows is never split, since a packet could then
//! meet old rows of one gateway and new rows of another.

use std::collections::BTreeSet;

use crate::api::Key;

/// Gateways in one transaction, unless a group has more.
const BATCH: usize = 32;

/// Gateways without rows that wait for their turn.
#[derive(Debug, Default)]
pub struct Backlog(BTreeSet<Key>);

impl Backlog {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The gateways to plan now. `owners` gives those that have rows, and `group` a gateway's whole group.
    pub fn batch(
        &mut self,
        mut dirty: BTreeSet<Key>,
        owners: impl FnOnce() -> Vec<Key>,
        group: impl Fn(&Key) -> Vec<Key>,
    ) -> BTreeSet<Key> {
        if dirty.len() > BATCH && !owners().iter().any(|owner| dirty.contains(owner)) {
            self.0.append(&mut dirty);
        }
        let (mut batch, most) = (BTreeSet::new(), dirty.len() + BATCH);
        while !self.0.is_empty()
            && let Some(key) = dirty.pop_first().or_else(|| self.0.first().filter(|_| batch.len() < most).cloned())
        {
            batch.extend(group(&key).into_iter().filter(|member| self.0.remove(member) | dirty.remove(member)));
            batch.insert(key);
        }
        batch.append(&mut dirty);
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key::new("a", format!("{number:03}"))
    }

    /// Gateways overlap if their numbers are 50 apart.
    fn batch(backlog: &mut Backlog, dirty: impl IntoIterator<Item = usize>, owners: &[usize]) -> Vec<usize> {
        let number = |key: &Key| key.name.parse::<usize>().unwrap();
        let owners = || owners.iter().copied().map(key).collect();
        let group = |it: &Key| [0, 50, 100].map(|offset| key(number(it) % 50 + offset)).into();
        backlog.batch(dirty.into_iter().map(key).collect(), owners, group).iter().map(number).collect()
    }

    #[test]
    fn new_gateways_go_in_whole_groups_until_none_is_left() {
        let mut backlog = Backlog::default();
        let mut planned = batch(&mut backlog, 0..100, &[]);
        assert_eq!(planned, (0..16).chain(50..66).collect::<Vec<_>>());
        while !backlog.is_empty() {
            planned.extend(batch(&mut backlog, [], &[]));
        }
        planned.sort_unstable();
        assert_eq!(planned, (0..100).collect::<Vec<_>>());
    }

    #[test]
    fn a_change_does_not_wait_and_brings_its_group() {
        let mut backlog = Backlog::default();
        batch(&mut backlog, 0..100, &[]);
        let next = batch(&mut backlog, [3, 149], &[3, 149]);
        assert!([3, 49, 99, 149].iter().all(|number| next.contains(number)), "{next:?}");
    }

    #[test]
    fn a_batch_with_present_rows_stays_whole() {
        assert_eq!(batch(&mut Backlog::default(), 0..100, &[70]).len(), 100);
    }
}

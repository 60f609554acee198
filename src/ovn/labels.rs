//! The marks by which a row is known to be ours, and whose.

use std::{collections::BTreeMap, sync::Arc};

use super::Owner;
use crate::api::{Key, intern};

pub(super) const VENDOR: (&str, &str) = ("vendor", "postern");
/// kube-ovn's sweep of a custom VPC spares policies that have this key.
pub(super) const GATEWAY: &str = "vpc-egress-gateway";
/// A row of a Network has this key in its place, so neither kind of owner can take the other's rows for its own.
pub(super) const NETWORK: &str = "postern.dev/network";
const UID: &str = "postern.dev/uid";
const POLICY_NAME: &str = "postern.dev/policy";

/// The `external_ids` column, in the order of keys. A map would take three times the memory, for each of many rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Labels(Box<[(Arc<str>, Arc<str>)]>);

/// Of two pairs with one key, the later counts.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut sorted = BTreeMap::new();
        sorted.extend(pairs.into_iter().map(|(key, value)| (intern(key.as_ref()), intern(value.as_ref()))));
        Self(sorted.into_iter().collect())
    }
}

impl Labels {
    pub fn of(owner: &Owner) -> Self {
        Self::default().marked(GATEWAY, owner)
    }

    /// These labels and an owner's marks. `kind` is the key that names the owner.
    pub fn marked(&self, kind: &str, owner: &Owner) -> Self {
        self.iter().chain([VENDOR, (kind, &owner.key.to_string()), (UID, &owner.uid)]).collect()
    }

    pub fn of_policy(owner: &Owner, name: &str) -> Self {
        Self::of(owner).with(POLICY_NAME, name)
    }

    pub fn with(&self, key: &str, value: &str) -> Self {
        self.iter().chain([(key, value)]).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    pub fn owner(&self) -> Option<Key> {
        self.owner_of(GATEWAY)
    }

    pub fn owner_of(&self, kind: &str) -> Option<Key> {
        self.get(VENDOR.0).filter(|vendor| *vendor == VENDOR.1)?;
        let (namespace, name) = self.get(kind)?.split_once('/')?;
        Some(Key { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// kube-ovn puts this label on its groups of each node's pods too.
    pub fn is_of_network_policy(&self) -> bool {
        self.get("np").is_some()
    }

    pub fn policy_name(&self) -> &str {
        self.get(POLICY_NAME).unwrap_or_default()
    }
}

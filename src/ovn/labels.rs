//! The marks by which a row is known to be ours, and whose.

use std::collections::BTreeMap;

use super::Owner;
use crate::api::Key;

pub(super) const VENDOR: (&str, &str) = ("vendor", "postern");
/// kube-ovn's sweep of a custom VPC spares policies that have this key.
pub(super) const GATEWAY: &str = "vpc-egress-gateway";
/// A row of a Network has this key in its place, so neither kind of owner can take the other's rows for its own.
pub(super) const NETWORK: &str = "postern.dev/network";
const UID: &str = "postern.dev/uid";
const POLICY_NAME: &str = "postern.dev/policy";

/// The `external_ids` column.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Labels(pub BTreeMap<String, String>);

impl Labels {
    pub fn of(owner: &Owner) -> Self {
        Self::default().marked(GATEWAY, owner)
    }

    /// These labels and an owner's marks. `kind` is the key that names the owner.
    pub fn marked(mut self, kind: &str, owner: &Owner) -> Self {
        let name = owner.key.to_string();
        let pairs = [VENDOR, (kind, &name), (UID, &owner.uid)];
        self.0.extend(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));
        self
    }

    pub fn of_policy(owner: &Owner, name: &str) -> Self {
        let mut labels = Self::of(owner);
        labels.0.insert(POLICY_NAME.to_owned(), name.to_owned());
        labels
    }

    pub fn owner(&self) -> Option<Key> {
        self.owner_of(GATEWAY)
    }

    pub fn owner_of(&self, kind: &str) -> Option<Key> {
        self.0.get(VENDOR.0).filter(|vendor| *vendor == VENDOR.1)?;
        let (namespace, name) = self.0.get(kind)?.split_once('/')?;
        Some(Key { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    pub fn policy_name(&self) -> &str {
        self.0.get(POLICY_NAME).map_or("", String::as_str)
    }
}

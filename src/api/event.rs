//! Kubernetes events as plain data.

use super::{Key, Kind, View};

/// Something worth telling an object's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    pub fn about<T: View>(self, key: &Key, uid: &str) -> Event {
        Subject::of::<T>(key, uid).event(self)
    }
}

/// An object that events can be about.
#[derive(Clone, Debug)]
pub struct Subject {
    kind: Kind,
    key: Key,
    uid: String,
}

impl Subject {
    pub fn of<T: View>(key: &Key, uid: &str) -> Self {
        Self { kind: T::KIND, key: key.clone(), uid: uid.into() }
    }

    pub fn event(self, notice: Notice) -> Event {
        Event { kind: self.kind, key: self.key, uid: self.uid, notice }
    }
}

/// A notice, and the object that it is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: Kind,
    pub key: Key,
    pub uid: String,
    pub notice: Notice,
}

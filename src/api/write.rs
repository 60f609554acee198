//! Writes to an API server as plain data, so that a pure plan can hold them.

use std::fmt;

use serde_json::{Value, json};

use super::{Key, Kind, View};

/// Why a write did not happen.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The watch is about to tell.
    #[error("the object has changed, or is gone")]
    Outdated,
    #[error("the API server did not answer")]
    NoAnswer,
    #[error(
        "a {0} of that name exists and does not belong to this gateway; delete it, or make the gateway with another name or prefix"
    )]
    NotOwned(&'static str),
    #[error("{0}")]
    Refused(String),
}

/// The `metadata.generation` that a write left, if the object has one.
pub type WriteResult = Result<Option<i64>, WriteError>;

/// One write. Where it takes a `version`, it fails unless the object still has that `resourceVersion`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiWrite {
    pub kind: Kind,
    pub key: Key,
    pub verb: Verb,
    pub body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Patch,
    Finalizers,
    Status,
    Condition,
    Ungate,
    Scale,
    Apply,
    ApplyUnlessForeign,
    Delete,
    ForceDelete,
}

impl ApiWrite {
    /// `fields` is the object without its kind and name.
    pub fn create<T: View>(key: &Key, mut fields: Value) -> Self {
        let identity =
            json!({"apiVersion": T::KIND.api_version(), "kind": T::KIND.name, "metadata": {"name": key.name}});
        json_patch::merge(&mut fields, &identity);
        Self { kind: T::KIND, key: key.clone(), verb: Verb::Create, body: fields }
    }

    /// A merge patch.
    pub fn patch<T: View>(key: &Key, version: &str, mut patch: Value) -> Self {
        json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": version}}));
        Self { kind: T::KIND, key: key.clone(), verb: Verb::Patch, body: patch }
    }

    /// A merge patch of the status.
    pub fn status<T: View>(key: &Key, version: &str, status: &Value) -> Self {
        Self { verb: Verb::Status, ..Self::patch::<T>(key, version, json!({"status": status})) }
    }

    /// The same for one incarnation of an object, whatever its version.
    pub fn status_by_uid<T: View>(key: &Key, uid: &str, status: &Value) -> Self {
        Self {
            kind: T::KIND,
            key: key.clone(),
            verb: Verb::Status,
            body: json!({"metadata": {"uid": uid}, "status": status}),
        }
    }

    /// Adds or removes `finalizer`, unless `present` is already as wanted.
    pub fn finalizer<T: View>(
        key: &Key,
        version: &str,
        present: &[String],
        finalizer: &str,
        wanted: bool,
    ) -> Option<Self> {
        (present.iter().any(|name| name == finalizer) != wanted).then(|| {
            let others = present.iter().map(String::as_str).filter(|name| *name != finalizer);
            let all: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
            Self { verb: Verb::Finalizers, ..Self::patch::<T>(key, version, json!({"metadata": {"finalizers": all}})) }
        })
    }

    /// An object that is already gone is no failure.
    pub fn delete<T: View>(key: &Key, version: &str) -> Self {
        Self { verb: Verb::Delete, ..Self::patch::<T>(key, version, json!({})) }
    }

    /// Deletes one incarnation of an object, whatever its version.
    pub fn delete_by_uid(kind: Kind, key: &Key, uid: &str) -> Self {
        Self { kind, key: key.clone(), verb: Verb::Delete, body: json!({"metadata": {"uid": uid}}) }
    }

    /// The same for a pod, which then has a second to stop. That also shortens a grace period that has begun.
    pub fn delete_soon(kind: Kind, key: &Key, uid: &str) -> Self {
        Self {
            body: json!({"metadata": {"uid": uid, "deletionGracePeriodSeconds": 1}}),
            ..Self::delete_by_uid(kind, key, uid)
        }
    }

    /// Goes through the subresource, the right to which is no right to change what the pods run.
    pub fn scale<T: View>(key: &Key, uid: &str, replicas: i32) -> Self {
        let body = json!({"metadata": {"uid": uid}, "spec": {"replicas": replicas}});
        Self { kind: T::KIND, key: key.clone(), verb: Verb::Scale, body }
    }

    /// A server-side apply. Unless the object is `known` to be ours, it fails if one of that name is not this gateway's.
    pub fn apply(kind: Kind, key: Key, object: Value, known: bool) -> Self {
        Self { kind, key, verb: if known { Verb::Apply } else { Verb::ApplyUnlessForeign }, body: object }
    }

    /// A merge patch of one incarnation of an object, whatever its version. `None` removes the annotation.
    pub fn annotate<T: View>(key: &Key, uid: &str, name: &str, value: Option<&str>) -> Self {
        let body = json!({"metadata": {"uid": uid, "annotations": {name: value}}});
        Self { kind: T::KIND, key: key.clone(), verb: Verb::Patch, body }
    }

    /// Sets one status condition of a built-in kind, and leaves the others alone.
    pub fn condition<T: View>(key: &Key, uid: &str, condition: &Value) -> Self {
        let body = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
        Self { kind: T::KIND, key: key.clone(), verb: Verb::Condition, body }
    }

    /// Removes one scheduling gate of a pod, and leaves the others alone.
    pub fn ungate<T: View>(key: &Key, uid: &str, gate: &str) -> Self {
        let body = json!({"metadata": {"uid": uid}, "spec": {"schedulingGates": [{"$patch": "delete", "name": gate}]}});
        Self { kind: T::KIND, key: key.clone(), verb: Verb::Ungate, body }
    }

    /// Deletes one incarnation of an object, with no grace period.
    pub fn force_delete<T: View>(key: &Key, uid: &str) -> Self {
        Self { verb: Verb::ForceDelete, ..Self::delete_by_uid(T::KIND, key, uid) }
    }
}

impl fmt::Display for ApiWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Create | Verb::ApplyUnlessForeign => "create",
            Verb::Patch | Verb::Apply => "update",
            Verb::Finalizers => "set the finalizers of",
            Verb::Status | Verb::Condition => "update the status of",
            Verb::Ungate => "remove the scheduling gate of",
            Verb::Scale => "scale",
            Verb::Delete | Verb::ForceDelete => "delete",
        };
        write!(f, "{verb} {} {}", self.kind.name, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::views::Subnet;

    #[test]
    fn a_finalizer_is_written_only_when_it_differs_and_spares_the_others() {
        let patch = |present: &[&str], wanted| {
            let present: Vec<_> = present.iter().map(ToString::to_string).collect();
            ApiWrite::finalizer::<Subnet>(&Key::global("a"), "7", &present, "ours", wanted).map(|write| write.body)
        };
        let body = |all: &[&str]| Some(json!({"metadata": {"resourceVersion": "7", "finalizers": all}}));
        assert_eq!(patch(&["theirs"], true), body(&["theirs", "ours"]));
        assert_eq!(patch(&["ours", "theirs"], false), body(&["theirs"]));
        assert_eq!((patch(&["ours"], true), patch(&["theirs"], false)), (None, None));
    }
}

//! Writes to an API server as plain data, so that a pure plan can hold them.

use std::{fmt, time::Duration};

use kube::{
    Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{MANAGER, metrics::Controllers};
use crate::api::{Key, Kind, View};

const REQUEST: Duration = Duration::from_secs(15);

/// Why a write did not happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The object changed or went, which the watch is about to tell.
    Outdated,
    Failed(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Outdated,
            other => Self::Failed(super::explain(other)),
        }
    }
}

/// One write. Where it takes a `version`, it fails unless the object still has that `resourceVersion`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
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
    Delete,
}

impl Write {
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

    pub async fn perform(&self, client: &Client, metrics: &Controllers) -> Result<(), Failure> {
        metrics.wrote(match self.verb {
            Verb::Finalizers => "finalizer",
            Verb::Status => "status",
            _ => self.kind.plural,
        });
        let sent = tokio::time::timeout(REQUEST, self.send(client)).await;
        match (sent.map_err(|_| Failure::Failed("the API server did not answer".into()))?, self.verb) {
            (Err(kube::Error::Api(status)), Verb::Delete) if status.code == 404 => Ok(()),
            // It is the namespace or the kind that is missing, and no watch will mend that.
            (Err(kube::Error::Api(status)), Verb::Create) if status.code == 404 => Err(Failure::Failed(status.message)),
            (result, _) => Ok(result?),
        }
    }

    async fn send(&self, client: &Client) -> kube::Result<()> {
        let Self { kind, key: Key { namespace, name }, verb, body } = self;
        let api = super::api(client, *kind, Some(namespace.as_str()).filter(|namespace| !namespace.is_empty()));
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        match verb {
            Verb::Create => {
                let params = PostParams { field_manager: params.field_manager, dry_run: false };
                api.create(&params, &serde_json::from_value(body.clone()).map_err(kube::Error::SerdeError)?)
                    .await
                    .map(drop)
            }
            Verb::Patch | Verb::Finalizers => api.patch(name, &params, &Patch::Merge(body)).await.map(drop),
            Verb::Status => api.patch_status(name, &params, &Patch::Merge(body)).await.map(drop),
            Verb::Delete => {
                let resource_version = body["metadata"]["resourceVersion"].as_str().map(String::from);
                let params = DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
                api.delete(name, &params).await.map(drop)
            }
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Create => "create",
            Verb::Patch => "update",
            Verb::Finalizers => "set the finalizers of",
            Verb::Status => "update the status of",
            Verb::Delete => "delete",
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
            Write::finalizer::<Subnet>(&Key::global("a"), "7", &present, "ours", wanted).map(|write| write.body)
        };
        let body = |all: &[&str]| Some(json!({"metadata": {"resourceVersion": "7", "finalizers": all}}));
        assert_eq!(patch(&["theirs"], true), body(&["theirs", "ours"]));
        assert_eq!(patch(&["ours", "theirs"], false), body(&["theirs"]));
        assert_eq!((patch(&["ours"], true), patch(&["theirs"], false)), (None, None));
    }
}

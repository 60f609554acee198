//! A watched object whose decoding cannot fail, because one failure would stop the watch for all its kind.

use std::{borrow::Cow, fmt, sync::Arc};

use kube::{Resource, api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

use crate::api::{Key, View};

pub struct Decoded<T> {
    metadata: ObjectMeta,
    view: Arc<Result<T, String>>,
}

impl<T> Decoded<T> {
    pub fn into_parts(self) -> (Key, Result<T, String>) {
        let key = Key::new(self.metadata.namespace.unwrap_or_default(), self.metadata.name.unwrap_or_default());
        (key, Arc::into_inner(self.view).unwrap_or_else(|| Err("the object is still in use".into())))
    }
}

#[derive(Deserialize)]
struct Envelope {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
}

impl<'de, T: View> Deserialize<'de> for Decoded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let Envelope { metadata: Identity { name, namespace, resource_version } } =
            serde_json::from_str(raw.get()).map_err(D::Error::custom)?;
        let view = serde_json::from_str(raw.get()).map_err(|error| error.to_string());
        Ok(Self {
            metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() },
            view: view.into(),
        })
    }
}

// The watcher asks for these two and calls neither.
impl<T> Clone for Decoded<T> {
    fn clone(&self) -> Self {
        Self { metadata: self.metadata.clone(), view: self.view.clone() }
    }
}

impl<T> fmt::Debug for Decoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.fmt(f)
    }
}

impl<T: View> Resource for Decoded<T> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::KIND.name.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        T::KIND.group.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        T::KIND.version.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        T::KIND.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use kube::api::WatchEvent;

    use super::*;
    use crate::api::views::Subnet;

    #[test]
    fn an_object_of_the_wrong_shape_keeps_its_name_and_gives_the_reason() {
        let line = r#"{"type":"ADDED","object":{"metadata":{"name":"odd"},"spec":{"cidrBlock":7}}}"#;
        let WatchEvent::Added(object) = serde_json::from_str::<WatchEvent<Decoded<Subnet>>>(line).unwrap() else {
            panic!("not an addition")
        };
        let (key, view) = object.into_parts();
        assert_eq!(key, Key::global("odd"));
        assert!(view.unwrap_err().contains("expected a string"));
    }
}

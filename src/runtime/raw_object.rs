//! A watched object that is still text, because one that failed to decode would stop the watch for all its kind.

use std::borrow::Cow;

use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

use crate::api::Key;

#[derive(Clone, Debug)]
pub struct RawObject {
    metadata: ObjectMeta,
    text: Box<RawValue>,
}

impl RawObject {
    pub fn into_parts(self) -> (Key, Box<RawValue>) {
        (Key::new(self.metadata.namespace.unwrap_or_default(), self.metadata.name.unwrap_or_default()), self.text)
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

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let Envelope { metadata: Identity { name, namespace, resource_version } } =
            serde_json::from_str(text.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, text })
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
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
    use crate::api::{KindLoader, views::Subnet};

    #[test]
    fn an_object_of_the_wrong_shape_keeps_its_name_and_gives_the_reason() {
        let line = r#"{"type":"ADDED","object":{"metadata":{"name":"odd"},"spec":{"cidrBlock":7}}}"#;
        let WatchEvent::Added(object) = serde_json::from_str::<WatchEvent<RawObject>>(line).unwrap() else {
            panic!("not an addition")
        };
        let (key, text) = object.into_parts();
        assert_eq!(key, Key::global("odd"));
        let error = (KindLoader::of::<Subnet>().decode_text)(text.get()).unwrap_err();
        assert!(error.to_string().contains("expected a string"));
    }
}

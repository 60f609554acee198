//! Reads and writes the `caBundle` fields of webhook configurations and CRDs.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    certificate::{self, Certificate},
    error::{Error, call},
    pace::{Changes, watch},
};

/// The field manager of our writes.
pub(crate) const MANAGER: &str = "webhook-certs";

/// The names of the objects whose bundles are kept current. One that does not exist gets its bundle when it appears.
///
/// Each needs `get`, `list`, `watch` and `patch`, which can all be limited by `resourceNames`.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub validating: Vec<String>,
    pub mutating: Vec<String>,
    pub crds: Vec<String>,
    /// Our Service's namespace and name. A bundle for another Service is another installation's, and is left alone.
    pub service: Option<(String, String)>,
}

impl Targets {
    fn each(&self) -> Vec<(ApiResource, &str)> {
        let kinds = [
            (ApiResource::erase::<ValidatingWebhookConfiguration>(&()), &self.validating),
            (ApiResource::erase::<MutatingWebhookConfiguration>(&()), &self.mutating),
            (ApiResource::erase::<CustomResourceDefinition>(&()), &self.crds),
        ];
        kinds.iter().flat_map(|(kind, names)| names.iter().map(|name| (kind.clone(), name.as_str()))).collect()
    }

    pub(crate) fn changes(&self, client: &Client) -> Vec<Changes> {
        self.each().iter().map(|(kind, name)| watch(Api::all_with(client.clone(), kind), name)).collect()
    }

    pub(crate) async fn read(&self, client: &Client) -> Bundles {
        let mut bundles = Bundles { objects: Vec::new(), failure: None };
        for (kind, name) in self.each() {
            let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
            match call(format!("read {} {name}", kind.kind), api.get_opt(name)).await {
                Ok(found) => bundles.objects.extend(found.map(|object| Target {
                    api,
                    kind: kind.kind,
                    name: name.to_owned(),
                    fields: fields(&object.data, self.service.as_ref()),
                    version: object.metadata.resource_version,
                })),
                Err(error) => bundles.failure = Some(error),
            }
        }
        bundles
    }
}

/// The targets as they were just read.
pub(crate) struct Bundles {
    objects: Vec<Target>,
    /// Kept for later, so that one unreadable target does not stop the upkeep of the others.
    failure: Option<Error>,
}

struct Target {
    api: Api<DynamicObject>,
    kind: String,
    name: String,
    version: Option<String>,
    fields: Vec<Field>,
}

/// One `caBundle`, present or not.
struct Field {
    pointer: String,
    certificates: Vec<Certificate>,
}

impl Bundles {
    pub(crate) fn certificates(&self) -> impl Iterator<Item = Certificate> {
        self.objects.iter().flat_map(|target| &target.fields).flat_map(|field| field.certificates.clone())
    }

    /// Gives each field what `wanted` makes of its present content. Success means that all targets now hold that.
    pub(crate) async fn write(self, wanted: impl Fn(&[Certificate]) -> Vec<Certificate>) -> Result<(), Error> {
        let mut failure = self.failure;
        for Target { api, kind, name, version, fields } in self.objects {
            let mut operations = operations(&fields, &wanted);
            if operations.is_empty() {
                continue;
            }
            operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
            let patch = Patch::<()>::Json(serde_json::from_value(operations.into())?);
            let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
            match call(format!("set the caBundle of {kind} {name}"), api.patch(&name, &params, &patch)).await {
                Ok(_) => tracing::info!(kind, name, "updated a caBundle"),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(()), Err)
    }
}

fn fields(object: &Value, ours: Option<&(String, String)>) -> Vec<Field> {
    let webhooks = object["webhooks"].as_array().map_or(0, Vec::len);
    let places = (0..webhooks).map(|index| format!("/webhooks/{index}")).chain(["/spec/conversion/webhook".to_owned()]);
    let field = |place: String| {
        let config = object.pointer(&place)?.get("clientConfig")?;
        if let Some((service, (namespace, name))) = config.get("service").zip(ours)
            && (service["namespace"] != **namespace || service["name"] != **name)
        {
            return None;
        }
        let pem = config["caBundle"].as_str().and_then(|text| STANDARD.decode(text).ok()).unwrap_or_default();
        Some(Field { pointer: format!("{place}/clientConfig/caBundle"), certificates: certificate::from_pem(&pem) })
    };
    places.filter_map(field).collect()
}

fn operations(fields: &[Field], wanted: impl Fn(&[Certificate]) -> Vec<Certificate>) -> Vec<Value> {
    let operation = |field: &Field| {
        let wanted = wanted(&field.certificates);
        let value = (wanted != field.certificates).then(|| STANDARD.encode(certificate::to_pem(&wanted)))?;
        Some(json!({"op": "add", "path": field.pointer, "value": value}))
    };
    fields.iter().filter_map(operation).collect()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::authority::Authority;

    #[test]
    fn only_bundles_that_differ_are_written() {
        let wanted = vec![Authority::generate(Duration::from_hours(1), SystemTime::now()).unwrap().certificate];
        let right = STANDARD.encode(certificate::to_pem(&wanted));
        let paths = |object: Value| -> Vec<Value> {
            operations(&fields(&object, Some(&("here".into(), "ours".into()))), |_| wanted.clone())
                .iter()
                .map(|operation| operation["path"].clone())
                .collect()
        };
        let webhooks = json!([{"clientConfig": {"caBundle": right}}, {"clientConfig": {"caBundle": "Cg=="}}]);
        assert_eq!(paths(json!({"webhooks": webhooks})), ["/webhooks/1/clientConfig/caBundle"]);
        let converted = json!({"spec": {"conversion": {"webhook": {"clientConfig": {}}}}});
        assert_eq!(paths(converted), ["/spec/conversion/webhook/clientConfig/caBundle"]);
        let served_by =
            |name| json!({"webhooks": [{"clientConfig": {"service": {"namespace": "here", "name": name}}}]});
        assert_eq!((paths(served_by("ours")).len(), paths(served_by("theirs")).len()), (1, 0));
        assert_eq!(paths(json!({"spec": {"conversion": {"strategy": "None"}}})), [""; 0]);
    }
}

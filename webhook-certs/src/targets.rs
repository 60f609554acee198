//! Reads and writes the `caBundle` fields of webhook configurations and CRDs, and the webhooks' paths.

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::StreamExt;
use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use crate::{
    certificate::{self, Certificate},
    error::{Error, call},
    pace::{Changes, watch},
};

/// The field manager of our writes.
pub(crate) const MANAGER: &str = "webhook-certs";

/// On a webhook configuration: a JSON object with the route of each webhook whose path is to end with the token.
const ROUTES: &str = "postern.dev/routes";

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
    /// A secret by which the server knows the API server. Nothing is written until it is known.
    pub token: Option<Receiver<Option<String>>>,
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
        let of_token = self.token.clone().map(|token| {
            futures::stream::unfold(token, |mut token| async move { Some((token.changed().await.ok()?, token)) })
                .boxed()
        });
        self.each()
            .iter()
            .map(|(kind, name)| watch(Api::all_with(client.clone(), kind), name))
            .chain(of_token)
            .collect()
    }

    pub(crate) async fn until_token_is_known(&self) {
        if let Some(mut token) = self.token.clone() {
            token.wait_for(Option::is_some).await.ok();
        }
    }

    pub(crate) async fn read(&self, client: &Client) -> Bundles {
        let mut bundles = Bundles { objects: Vec::new(), failure: None };
        let token = self.token.as_ref().and_then(|token| token.borrow().clone());
        for (kind, name) in self.each() {
            let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
            match call(format!("read {} {name}", kind.kind), api.get_opt(name)).await {
                Ok(found) => bundles.objects.extend(found.map(|object| Target {
                    api,
                    kind: kind.kind,
                    name: name.to_owned(),
                    fields: fields(&object.data, self.service.as_ref()),
                    paths: token.as_ref().map(|token| paths(&object, token)).unwrap_or_default(),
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
    /// The operations that give its webhooks their paths.
    paths: Vec<Value>,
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
        for Target { api, kind, name, version, fields, paths } in self.objects {
            let mut operations = [operations(&fields, &wanted), paths].concat();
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

/// The chart leaves the paths out, so that applying it again keeps them.
fn paths(object: &DynamicObject, token: &str) -> Vec<Value> {
    let routes = object.metadata.annotations.as_ref().and_then(|all| all.get(ROUTES));
    let routes: Value = routes.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let operation = |(index, webhook): (usize, &Value)| {
        let wanted = format!("{}/{token}", routes[webhook["name"].as_str()?].as_str()?);
        let field = format!("/webhooks/{index}/clientConfig/service/path");
        (webhook["clientConfig"].get("service")?["path"] != wanted)
            .then(|| json!({"op": "add", "path": field, "value": wanted}))
    };
    object.data["webhooks"].as_array().into_iter().flatten().enumerate().filter_map(operation).collect()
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
    fn a_listed_webhook_gets_its_route_and_the_token_once() {
        let webhook = |name, path| json!({"name": name, "clientConfig": {"service": {"path": path}}});
        let object = json!({
            "metadata": {"annotations": {ROUTES: r#"{"new": "/a", "done": "/b"}"#}},
            "webhooks": [webhook("done", "/b/t"), webhook("unlisted", "/c"), webhook("new", "/a/old")],
        });
        let wanted = json!({"op": "add", "path": "/webhooks/2/clientConfig/service/path", "value": "/a/t"});
        assert_eq!(paths(&serde_json::from_value(object).unwrap(), "t"), [wanted]);
    }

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

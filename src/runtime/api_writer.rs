//! Sends an [`ApiWrite`] to an API server.

use std::time::Duration;

use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use serde::Deserialize;

use super::{MANAGER, api, describe_error, metrics::Controllers};
use crate::api::{ApiWrite, Verb, View, WriteError, WriteResult, gateway::UID_LABEL, views::Pod};

const WRITE_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn perform(write: &ApiWrite, client: &Client, metrics: &Controllers) -> WriteResult {
    let api = api(client, write.kind, Some(write.key.namespace.as_str()).filter(|namespace| !namespace.is_empty()));
    let attempt = async {
        if write.verb == Verb::ApplyUnlessForeign && is_foreign(&api, write).await? {
            return Err(WriteError::NotOwned(write.kind.name));
        }
        metrics.wrote(match write.verb {
            _ if write.kind == Pod::KIND => "pod",
            Verb::Finalizers => "finalizer",
            Verb::Status | Verb::Condition => "status",
            _ => write.kind.plural,
        });
        send(&api, write).await.or_else(|error| {
            let code = if let kube::Error::Api(status) = &error { status.code } else { 0 };
            match (code, write.verb) {
                (404, Verb::Delete | Verb::ForceDelete) => Ok(None),
                // A 404 for a creation is about the namespace or the kind, and no watch will end it.
                (404, Verb::Create) | (_, Verb::Apply | Verb::ApplyUnlessForeign) => Err(refused(error)),
                (404 | 409, _) => Err(WriteError::Outdated),
                _ => Err(refused(error)),
            }
        })
    };
    tokio::time::timeout(WRITE_TIMEOUT, attempt).await.unwrap_or(Err(WriteError::NoAnswer))
}

fn refused(error: kube::Error) -> WriteError {
    WriteError::Refused(describe_error(error))
}

async fn is_foreign(api: &Api<DynamicObject>, write: &ApiWrite) -> Result<bool, WriteError> {
    let owner = write.body["metadata"]["labels"][UID_LABEL].as_str();
    let present = api.get_opt(&write.key.name).await.map_err(refused)?;
    Ok(present.is_some_and(|present| present.labels().get(UID_LABEL).map(String::as_str) != owner))
}

async fn send(api: &Api<DynamicObject>, ApiWrite { key, verb, body, .. }: &ApiWrite) -> kube::Result<Option<i64>> {
    let (name, params) = (&key.name, PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() });
    let written = match verb {
        Verb::Create => {
            let object = serde_json::from_value(body.clone()).map_err(kube::Error::SerdeError)?;
            api.create(&PostParams { field_manager: params.field_manager, dry_run: false }, &object).await
        }
        Verb::Patch | Verb::Finalizers => api.patch(name, &params, &Patch::Merge(body)).await,
        Verb::Status => api.patch_status(name, &params, &Patch::Merge(body)).await,
        Verb::Condition => api.patch_status(name, &params, &Patch::Strategic(body)).await,
        Verb::Ungate => api.patch(name, &params, &Patch::Strategic(body)).await,
        Verb::Scale => return api.patch_scale(name, &params, &Patch::Merge(body)).await.map(|_| None),
        Verb::Apply | Verb::ApplyUnlessForeign => api.patch(name, &params.force(), &Patch::Apply(body)).await,
        Verb::Delete | Verb::ForceDelete => {
            let [resource_version, uid] =
                ["resourceVersion", "uid"].map(|it| body["metadata"][it].as_str().map(Into::into));
            let mut params = DeleteParams::default().preconditions(Preconditions { resource_version, uid });
            params.grace_period_seconds = (*verb == Verb::ForceDelete)
                .then_some(0)
                .or_else(|| u32::deserialize(&body["metadata"]["deletionGracePeriodSeconds"]).ok());
            return api.delete(name, &params).await.map(|_| None);
        }
    };
    written.map(|object| object.metadata.generation)
}

//! What the webhooks ask of a review, and of the API server on its behalf.

use std::time::Duration;

use serde_json::Value;

use crate::{
    api::{View, views::KubeOvnGateway},
    webhook::Request,
};

/// For each of up to three rounds of questions to the API server, which waits 5 s for the webhook.
const API_TIMEOUT: Duration = Duration::from_millis(1500);

pub fn is_kube_ovn(request: &Request) -> bool {
    request.group == KubeOvnGateway::KIND.group
}

pub fn old_object(request: &Request) -> Option<&Value> {
    Some(&request.old_object).filter(|old| old.is_object())
}

pub async fn with_timeout<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    match tokio::time::timeout(API_TIMEOUT, call).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("the API server did not answer in time".into()),
    }
}

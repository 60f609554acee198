//! Untyped access to the API server, and its errors in words.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};

use crate::api::Kind;

/// The field manager of our writes, and the controller named in our events.
pub const MANAGER: &str = "postern";

/// Access to a kind, in one namespace or, for `None`, in all.
pub fn api(client: &Client, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource(kind)),
        None => Api::all_with(client.clone(), &resource(kind)),
    }
}

pub(super) fn resource(kind: Kind) -> ApiResource {
    ApiResource {
        group: kind.group.into(),
        version: kind.version.into(),
        api_version: kind.api_version(),
        kind: kind.name.into(),
        plural: kind.plural.into(),
    }
}

/// A client error in words for a user: the API server's own message, or the whole chain of causes.
pub fn describe_error(error: kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message;
    }
    let error = anyhow::Error::new(error);
    let mut http = error.chain().filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>());
    if http.any(hyper_util::client::legacy::Error::is_connect) {
        let root = error.root_cause();
        return format!("cannot connect to the API server: {root}; check the kubeconfig's context, and the network");
    }
    format!("{error:#}")
}

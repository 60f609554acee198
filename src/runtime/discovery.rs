//! Finds kube-ovn's settings and its northbound database.
//!
//! It looks in one namespace only. Any tenant can make a Deployment of the same name in its own.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Secret, Service},
};
use kube::{Api, Client, Resource, core::NamespaceResourceScope};
use ovsdb::{Endpoints, Pem, Tls};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::describe_error;
use crate::{api::views::KubeOvnController, ovn};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotFound {
    /// The API server has said so.
    #[error("{what}; {fix}")]
    Absent { what: String, fix: String },
    /// What was found before may still hold.
    #[error("{0}")]
    Unanswered(String),
}

fn absent(what: String, fix: impl Into<String>) -> NotFound {
    NotFound::Absent { what, fix: fix.into() }
}

/// Where to look, and what the user has said and so is not looked for.
#[derive(Clone, Debug)]
pub struct Discovery {
    pub namespace: String,
    pub endpoints: Option<Endpoints>,
    pub tls: Option<Tls>,
    /// For certificates that are found.
    pub verify_name: bool,
}

impl Discovery {
    /// The database, if the user has said all that it takes.
    pub fn given(&self) -> Option<ovn::Config> {
        let endpoints = self.endpoints.clone().filter(|endpoints| self.tls.is_some() || !endpoints.need_tls())?;
        Some(ovn::Config { endpoints, tls: self.tls.clone() })
    }

    pub async fn controller(&self, client: &Client) -> Result<KubeOvnController, NotFound> {
        let fix = "install kube-ovn, name its namespace in the chart value ovn.namespace, or set ovn.northbound";
        let deployment: Deployment = self.get(client, KubeOvnController::NAME, fix).await?;
        Ok(KubeOvnController::read(&json!(deployment)))
    }

    pub async fn endpoints(
        &self,
        client: &Client,
        controller: &Result<KubeOvnController, NotFound>,
    ) -> Result<Endpoints, NotFound> {
        const FIX: &str = "set the chart value ovn.northbound";
        if let Some(given) = &self.endpoints {
            return Ok(given.clone());
        }
        let controller = controller.as_ref().map_err(Clone::clone)?;
        let text = if let Some(listed) = controller.northbound() {
            listed
        } else {
            let service: Service = self.get(client, KubeOvnController::NORTHBOUND_SERVICE, FIX).await?;
            controller.northbound_by_service(&json!(service)).unwrap_or_default()
        };
        text.parse().map_err(|error| absent(format!("kube-ovn names no usable northbound database: {error}"), FIX))
    }

    pub async fn northbound(
        &self,
        client: &Client,
        controller: &Result<KubeOvnController, NotFound>,
    ) -> Result<ovn::Config, NotFound> {
        let endpoints = self.endpoints(client, controller).await?;
        let tls = match &self.tls {
            None if endpoints.need_tls() => Some(self.certificates(client).await?),
            given => given.clone(),
        };
        Ok(ovn::Config { endpoints, tls })
    }

    async fn certificates(&self, client: &Client) -> Result<Tls, NotFound> {
        const FIX: &str =
            "OVN wants TLS, so name a Secret with a client certificate in the chart value ovn.tls.secretName";
        let secret: Secret = self.get(client, KubeOvnController::TLS_SECRET, FIX).await?;
        let (name, mut data) =
            (format!("{}/{}", self.namespace, KubeOvnController::TLS_SECRET), secret.data.unwrap_or_default());
        let mut pem = |key: &str| match data.remove(key) {
            Some(text) => Ok(Pem::Text { origin: format!("{key} of the Secret {name}"), text: text.0 }),
            None => Err(absent(format!("the Secret {name} has no key {key}"), FIX)),
        };
        Ok(Tls { ca: pem("cacert")?, cert: pem("cert")?, key: pem("key")?, verify_name: self.verify_name })
    }

    async fn get<K>(&self, client: &Client, name: &str, fix: &str) -> Result<K, NotFound>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + std::fmt::Debug,
    {
        let what = format!("{} {}/{name}", K::kind(&()), self.namespace);
        let unanswered = |cause: &str| NotFound::Unanswered(format!("cannot read the {what}: {cause}"));
        let api = Api::<K>::namespaced(client.clone(), &self.namespace);
        match tokio::time::timeout(TIMEOUT, api.get(name)).await {
            Ok(Ok(object)) => Ok(object),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Err(absent(format!("there is no {what}"), fix)),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                Err(absent(format!("the {what} may not be read"), "grant the verb get on it"))
            }
            Ok(Err(error)) => Err(unanswered(&describe_error(error))),
            Err(_) => Err(unanswered("the API server did not answer")),
        }
    }
}

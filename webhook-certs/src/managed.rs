//! Certificates under a CA that the replicas make and share through a Secret.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant, SystemTime},
};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::json;

use crate::{
    authority::Authority,
    certificate::{self, Certificate},
    error::{Error, call},
    pace::{Changes, RESYNC, watch},
    resolver::Resolver,
    secret::Contents,
    settling::Settling,
    targets::{MANAGER, Targets},
};

const SHORTEST_LIFETIME: Duration = Duration::from_secs(5);
const LONGEST_LIFETIME: Duration = Duration::from_hours(100 * 365 * 24);
const LONGEST_SETTLING: Duration = Duration::from_secs(10);

/// Settings for [`Certificates::self_managed`](crate::Certificates::self_managed).
#[derive(Clone, Debug)]
pub struct SelfManaged {
    pub namespace: String,
    /// The Secret for the CA. It needs `get`, `list`, `watch`, `create` and `patch`, which can all be limited by
    /// `resourceNames`.
    pub secret: String,
    /// The names that the API server calls, such as `<service>.<namespace>.svc`. IP addresses work too.
    pub dns_names: Vec<String>,
    pub targets: Targets,
    /// Both lifetimes are held between 5 seconds and 100 years. Renewal comes at two thirds.
    pub ca_lifetime: Duration,
    pub leaf_lifetime: Duration,
}

pub(crate) struct Managed<'a> {
    client: &'a Client,
    settings: &'a SelfManaged,
    resolver: &'a Resolver,
    secrets: Api<DynamicObject>,
    ca_lifetime: Duration,
    leaf_lifetime: Duration,
    /// The CA of the certificate being served, which lags behind the Secret's during a rotation.
    issuer: Option<Authority>,
    settling: Settling,
}

impl<'a> Managed<'a> {
    pub(crate) fn new(client: &'a Client, settings: &'a SelfManaged, resolver: &'a Resolver) -> Self {
        Self {
            client,
            settings,
            resolver,
            secrets: Api::namespaced_with(client.clone(), &settings.namespace, &ApiResource::erase::<Secret>(&())),
            ca_lifetime: settings.ca_lifetime.clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME),
            leaf_lifetime: settings.leaf_lifetime.clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME),
            issuer: None,
            settling: Settling::default(),
        }
    }

    pub(crate) fn changes(&self) -> Changes {
        watch(self.secrets.clone(), &self.settings.secret)
    }

    /// Short enough for several passes in the last third of a certificate's life.
    pub(crate) fn interval(&self) -> Duration {
        (self.ca_lifetime.min(self.leaf_lifetime) / 20).min(RESYNC)
    }

    pub(crate) async fn pass(&mut self) -> Result<Option<Duration>, Error> {
        // First, because it needs no API server.
        self.renew_leaf()?;

        // Read the bundles before the Secret: if our view of the Secret is older than a bundle, the write is refused.
        let bundles = self.settings.targets.read(self.client).await;
        let serving_under = self.issuer.as_ref().map(|issuer| issuer.certificate.clone());
        let in_use = bundles.certificates().chain(serving_under.clone()).collect();
        let contents = self.update_secret(in_use).await?;
        let (bundle, authority) = (contents.bundle(), contents.authority);

        if !serving_under.is_some_and(|ca| bundle.contains(&ca)) {
            // There is no trusted certificate to protect by waiting.
            self.serve_under(authority.clone())?;
        }
        bundles.write(|_| bundle.clone()).await?;
        self.resolver.mark_trusted();

        if self.issuer.as_ref() == Some(&authority) {
            return Ok(None);
        }
        let wait = (self.ca_lifetime / 8).min(LONGEST_SETTLING);
        let remaining = self.settling.remaining(std::slice::from_ref(&authority.certificate), wait, Instant::now());
        if remaining.is_none() {
            self.serve_under(authority)?;
        }
        Ok(remaining)
    }

    fn renew_leaf(&mut self) -> Result<(), Error> {
        let (Some(issuer), Some(leaf)) = (&self.issuer, self.resolver.current()) else { return Ok(()) };
        let can_last_longer = leaf.not_after < issuer.certificate.not_after;
        let now = SystemTime::now();
        if (can_last_longer || now < leaf.not_before) && certificate::due(leaf.not_before, leaf.not_after, now) {
            self.serve_under(issuer.clone())?;
        }
        Ok(())
    }

    fn serve_under(&mut self, issuer: Authority) -> Result<(), Error> {
        self.resolver.serve(issuer.issue(&self.settings.dns_names, self.leaf_lifetime, SystemTime::now())?);
        self.issuer = Some(issuer);
        Ok(())
    }

    async fn update_secret(&self, in_use: Vec<Certificate>) -> Result<Contents, Error> {
        let SelfManaged { namespace, secret: name, .. } = self.settings;
        let stored = call(format!("read Secret {namespace}/{name}"), self.secrets.get_opt(name)).await?;
        let present = stored.as_ref().and_then(|secret| Contents::from_data(&secret.data["data"]));
        let wanted = Contents::next(present.as_ref(), in_use, self.ca_lifetime, SystemTime::now())?;
        if present.as_ref() == Some(&wanted) {
            return Ok(wanted);
        }
        let data = wanted.to_data();
        let (manager, patch) = if let Some(secret) = stored {
            let metadata = json!({"resourceVersion": secret.metadata.resource_version});
            (MANAGER.to_owned(), Patch::Merge(json!({"metadata": metadata, "data": data})))
        } else {
            // RBAC cannot limit a POST by name, but it can limit an apply. Under a manager name that nobody else
            // has, an apply conflicts with an existing CA just as a POST would.
            let manager = format!("{MANAGER}-{:016x}", RandomState::new().hash_one(&wanted.authority.certificate.der));
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data});
            (manager, Patch::Apply(secret))
        };
        let params = PatchParams { field_manager: Some(manager), ..PatchParams::default() };
        call(format!("write Secret {namespace}/{name}"), self.secrets.patch(name, &params, &patch)).await?;
        if present.is_none_or(|present| present.authority != wanted.authority) {
            tracing::info!(namespace, secret = name, "made a new webhook CA");
        }
        Ok(wanted)
    }
}

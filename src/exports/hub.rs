//! The connection to KubeSlice's hub cluster, and a copy of the project's exports there.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use axum::http::Uri;
use kube::{Client, api::ListParams};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::sync::watch;

use crate::{
    api::{KindLoader, View, views::ExportConfig},
    runtime::{self, Store, Watches},
};

pub const MODULE: &str = "exports";
pub const EXPORT_CONFIGS: [KindLoader; 1] = [KindLoader::of::<ExportConfig>()];

/// A watch is silent whether the hub is idle or cut off, so the hub is asked this often.
const PROBE: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A watch that has failed for this long, while lists work, leaves a copy that cannot be trusted.
const STALE: Duration = Duration::from_mins(1);

pub struct Access {
    pub endpoint: Uri,
    /// Holds `ca.crt` and `token`. The token is read again as it changes.
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Connecting,
    Down(String),
    Up,
}

#[derive(Default)]
pub struct Hub {
    pub store: Store,
    pub link: watch::Sender<Link>,
    pub client: OnceLock<Client>,
}

impl Access {
    fn client(&self) -> anyhow::Result<Client> {
        let (ca, token) = (self.folder.join("ca.crt"), self.folder.join("token"));
        let roots = CertificateDer::pem_file_iter(&ca).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let roots = roots.ok().filter(|roots| !roots.is_empty());
        let roots = roots
            .with_context(|| format!("{} holds no certificate; check modules.exports.secretName", ca.display()))?;
        let mut config = kube::Config::new(self.endpoint.clone());
        config.root_cert = Some(roots.iter().map(|root| root.to_vec()).collect());
        config.auth_info.token_file = Some(token.display().to_string());
        config.connect_timeout = Some(PROBE_TIMEOUT / 2);
        Client::try_from(config).with_context(|| format!("cannot use ca.crt and token of {}", self.folder.display()))
    }
}

impl Hub {
    /// Keeps `store` and `link` current, for ever.
    pub async fn follow(self: Arc<Self>, access: Access, project: String) {
        let client = loop {
            match access.client() {
                Ok(client) => break self.client.get_or_init(|| client),
                Err(error) => self.report(Err(error)),
            }
            tokio::time::sleep(PROBE).await;
        };
        let watches = Watches::new(client.clone(), self.store.clone(), Some(&project));
        watches.watch(&EXPORT_CONFIGS);
        loop {
            let answer = tokio::time::timeout(PROBE_TIMEOUT, self.probe(client, &project, &watches)).await;
            self.report(answer.unwrap_or_else(|_| Err(anyhow!("it did not answer"))));
            tokio::time::sleep(PROBE).await;
        }
    }

    async fn probe(&self, client: &Client, project: &str, watches: &Watches) -> anyhow::Result<()> {
        let api = runtime::api(client, ExportConfig::KIND, Some(project));
        api.list_metadata(&ListParams::default().limit(1)).await.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 404 => {
                anyhow!("it lacks the CRD {}", ExportConfig::KIND.resource())
            }
            other => anyhow!(runtime::describe_error(other)),
        })?;
        watches.until_listed(MODULE, &EXPORT_CONFIGS, None).await;
        let watching = watches.health().iter().all(|watch| watch.stale < STALE);
        ensure!(watching, "{} cannot be watched there", ExportConfig::KIND.resource());
        Ok(())
    }

    fn report(&self, result: anyhow::Result<()>) {
        let link = result.map_or_else(|error| Link::Down(format!("{error:#}")), |()| Link::Up);
        self.link.send_if_modified(|old| {
            // Only the first cause of an outage is told, or each new wording would be an event on every export.
            let news = std::mem::discriminant(old) != std::mem::discriminant(&link);
            if news {
                if let Link::Down(cause) = &link {
                    tracing::warn!(module = MODULE, cause, "the hub is out of reach");
                } else {
                    tracing::info!(module = MODULE, "the hub answers");
                }
                *old = link;
            }
            news
        });
    }
}

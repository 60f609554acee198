//! Which release manages a module, where a cluster has several. Each has its own Lease, so that cannot decide.
//!
//! The chart labels its ClusterRole with the modules that it manages, and the oldest such role wins. No tenant can make
//! a ClusterRole, and uninstalling a release removes its own.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::sync::watch;

use super::{describe_error, step::Mode};

/// Its value is module names, as in `--NAME-mode`, joined by dots.
const MANAGES: &str = "postern.dev/manages";
const PERIOD: Duration = Duration::from_secs(10);

/// The older releases, oldest first, each with the value of its label. `None` until they have been asked for.
type Older = Option<Vec<(String, String)>>;

#[derive(Clone, Default)]
pub struct Releases(watch::Sender<Older>);

fn manager<'a>(older: &'a Older, module: &str) -> Option<&'a String> {
    let module = module.replace('_', "-");
    older.iter().flatten().find(|(_, modules)| modules.split('.').any(|it| it == module)).map(|(name, _)| name)
}

impl Releases {
    /// The older release that manages `module`.
    pub fn older_manager(&self, module: &str) -> Option<String> {
        manager(&self.0.borrow(), module).cloned()
    }

    pub(super) async fn until_first(&self, module: &str, mode: Mode) {
        if mode == Mode::Manage {
            self.0.subscribe().wait_for(Option::is_some).await.ok();
            if let Some(release) = self.older_manager(module) {
                tracing::warn!(
                    module,
                    release,
                    "standing by: an older release manages this module; uninstall one of the two"
                );
            }
            self.0.subscribe().wait_for(|older| manager(older, module).is_none()).await.ok();
        }
    }

    pub(super) async fn until_not_first(&self, module: &str, mode: Mode) {
        self.0.subscribe().wait_for(|older| mode == Mode::Manage && manager(older, module).is_some()).await.ok();
    }

    /// Keeps the list current, for ever. `own` is this release's name.
    pub async fn follow(self, client: Client, own: String) {
        let (api, params) = (Api::<ClusterRole>::all(client), ListParams::default().labels(MANAGES));
        loop {
            match tokio::time::timeout(PERIOD, api.list_metadata(&params)).await {
                Ok(Ok(mut roles)) => {
                    roles.items.sort_by_key(|role| (role.creation_timestamp(), role.name_any()));
                    let named =
                        roles.iter().map(|it| (it.name_any(), it.labels().get(MANAGES).cloned().unwrap_or_default()));
                    self.0.send_replace(Some(named.take_while(|(name, _)| *name != own).collect()));
                }
                // A process that runs without the chart's rights cannot tell, and goes ahead.
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    self.0.send_modify(|older| *older = older.take().or(Some(Vec::new())));
                }
                Ok(Err(error)) => tracing::warn!(error = describe_error(error), "cannot look for other releases"),
                Err(_) => {}
            }
            tokio::time::sleep(if self.0.borrow().is_some() { PERIOD } else { PERIOD / 10 }).await;
        }
    }
}

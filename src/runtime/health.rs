//! What a replica says of itself at `/status`, to the other replicas and to `postern status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Runtime;
use crate::ovn;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub reaches_api_server: bool,
    /// Whether each backend works, for all the modules that use it.
    pub backends: BTreeMap<BackendKind, bool>,
    /// The endpoints of [`BackendKind::Ovn`], as given or found.
    pub northbound: String,
    /// Why they, or their certificates, have not been found.
    pub northbound_missing: Option<String>,
    /// For each module that stands by, the older release that manages it.
    pub standing_by: BTreeMap<String, String>,
    /// The modules whose writes another controller undoes or refuses.
    pub contested: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BackendKind {
    Ovn,
    /// A northbound database that only the `networks` module uses.
    NetworksOvn,
    Hub,
    Cloud,
}

type Check = Box<dyn Fn() -> bool + Send + Sync>;

/// What the modules have asked to be reported.
#[derive(Default)]
pub struct Health {
    pub(super) backends: Vec<(BackendKind, Check)>,
    pub(super) managed: Vec<&'static str>,
    pub(super) northbound: Option<ovn::Location>,
}

impl Health {
    pub fn status(&self, reaches_api_server: bool, Runtime { releases, metrics, .. }: &Runtime) -> ReplicaStatus {
        let mut backends = BTreeMap::new();
        for (kind, works) in &self.backends {
            *backends.entry(*kind).or_insert(true) &= works();
        }
        let standing_by = |module: &&str| Some((module.replace('_', "-"), releases.older_manager(module)?));
        let northbound = self.northbound.as_ref().map(|location| location.borrow().clone());
        ReplicaStatus {
            reaches_api_server,
            backends,
            northbound: northbound.iter().flatten().map(|config| config.endpoints.to_string()).collect(),
            northbound_missing: northbound.and_then(Result::err),
            standing_by: self.managed.iter().filter_map(standing_by).collect(),
            contested: self
                .managed
                .iter()
                .filter(|it| metrics.is_contested(it))
                .map(|it| it.replace('_', "-"))
                .collect(),
        }
    }
}

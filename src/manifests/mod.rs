//! The files that are generated from code. `UPDATE_GENERATED=1 cargo test --test generated` rewrites them.

mod rbac;
mod reference;

use serde::Serialize;

pub use self::reference::reference;
use crate::api::crd;

const HEADER: &str = "# Generated from src/manifests. To rewrite: UPDATE_GENERATED=1 cargo test --test generated\n";

/// Each file's path within the chart, and its text.
pub fn files() -> anyhow::Result<Vec<(&'static str, String)>> {
    // The chart puts the release's namespace and name in the place of these.
    let definition = crd::definition("postern-system", "postern");
    Ok(vec![
        ("generated/crd.yaml", yaml(&definition)?),
        ("generated/pool-crd.yaml", yaml(&crd::pool_definition())?),
        ("generated/flow-query-crd.yaml", yaml(&crd::flow_query_definition())?),
        ("generated/rbac.yaml", yaml(&rbac::grants())?),
    ])
}

fn yaml(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(format!("{HEADER}{}", serde_saphyr::to_string(value)?))
}

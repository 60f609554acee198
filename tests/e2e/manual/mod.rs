//! The manual and the examples, read from their files and run on the lab. `ledger` says which test has which block.

mod ledger;
mod manifests;
mod migration;
mod operations;
mod pages;
mod release;
mod settings;
mod terminal;

use anyhow::{Context, Result, ensure};
use lab::{Gateway, Kind, Lab, Undo};
use serde_json::json;

#[track_caller]
fn assert_says(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "{part:?} is not in:\n{output}");
    }
}

/// The first manifest of a page.
fn manifest_of(page: &str) -> Result<String> {
    let block = ledger::manifests()?.into_iter().find(|block| block.page == page);
    Ok(block.with_context(|| format!("{page} has no manifest"))?.text)
}

fn has_rows(gateway: &Gateway, wanted: bool) -> Result<()> {
    let rows = gateway.rows("Logical_Router_Policy")?;
    ensure!(rows.is_empty() != wanted, "the gateway's policies are {rows:?}");
    Ok(())
}

/// A gateway that a failed test left paused could not be deleted.
pub fn unpauser(lab: &Lab, gateway: &Gateway) -> Undo {
    let (lab, Gateway { namespace, name, .. }) = (lab.clone(), gateway.clone());
    let patch = json!({"metadata": {"annotations": {"postern.dev/paused": null}}});
    Undo::new(move || lab.api().patch(Kind::GATEWAY, &namespace, &name, &patch).map(drop))
}

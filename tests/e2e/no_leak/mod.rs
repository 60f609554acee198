//! With default settings, no selected pod leaves by a node: not at its start, and at no point of its gateway's life.

mod defaults;
mod first_act;
mod life;
mod outages;
mod removal;

use anyhow::{Result, ensure};
use lab::{Json, Kind, Lab, Scope, eventually};
use serde_json::Value;

const GATE: &str = "postern.dev/routed";

pub fn is_held(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].items().iter().any(|gate| gate["name"] == GATE)
}

/// Waits for an event of the namespace with this reason and these words.
pub fn until_event(lab: &Lab, scope: &Scope, reason: &str, words: &str) -> Result<()> {
    eventually(&format!("an event {reason} says {words:?}"), || {
        let events = lab.api().list(Kind::EVENT, &scope.name, "")?;
        let said: Vec<_> = events.iter().filter(|it| it["reason"] == reason).map(|it| it["message"].text()).collect();
        ensure!(said.iter().any(|message| message.contains(words)), "they say {said:?}");
        Ok(())
    })
}

//! `observe` mode: says what `manage` would write.

use std::collections::BTreeMap;

use crate::{
    api::Key,
    egress::{
        MODULE,
        plan::{Observed, Plan, Planner},
    },
    ovn::{Link, Ovn, Transaction},
    runtime::Runtime,
};

/// The changes last logged for each gateway that has any.
#[derive(Default)]
pub struct Observer(BTreeMap<Key, Vec<String>>);

impl Observer {
    pub fn report(&mut self, planner: &Planner, plans: &[Plan], runtime: &Runtime, ovn: &Ovn) {
        let connected = matches!(ovn.link(), Link::Up { .. });
        let (cluster, northbound) = (runtime.store.cluster.read(), ovn.read());
        for plan in plans {
            let chores = planner.chores(plan, &cluster, &Observed::default(), "");
            let mut changes: Vec<String> = chores.iter().map(ToString::to_string).collect();
            if let Some(rows) = plan.rows.as_ref().filter(|_| connected) {
                let mut transaction = Transaction::default();
                let obstacle = transaction.converge(&northbound, &plan.owner, rows).err();
                changes.extend(transaction.describe().into_iter().chain(obstacle.map(|o| format!("fail: {o}"))));
            }
            if self.0.remove(&plan.key).unwrap_or_default() != changes {
                tracing::info!(gateway = %plan.key, ?changes, "would change");
            }
            if !changes.is_empty() {
                self.0.insert(plan.key.clone(), changes);
            }
            runtime.metrics.reconciled(MODULE, true);
        }
        runtime.metrics.held_back(MODULE, self.0.values().map(Vec::len).sum());
    }
}

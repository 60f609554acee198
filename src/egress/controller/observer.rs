//! `observe` mode: says what `manage` would write.

use crate::{
    egress::plan::{Observed, Plan, Planner},
    ovn::{Link, Ovn, Transaction},
    runtime::{Observer, Runtime},
};

pub fn report(observer: &mut Observer, planner: &Planner, plans: &[Plan], runtime: &Runtime, ovn: &Ovn) {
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
        observer.report(&plan.key, changes);
    }
}

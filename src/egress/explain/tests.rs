//! Behaviour is tested in `tests/sim`. This needs admission's generator.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    api::Key,
    egress::{
        Config,
        admit::{self, fixtures},
    },
    ovn::{self, Northbound},
};

proptest! {
    #![proptest_config(fixtures::seeded(200))]

    #[test]
    fn whatever_admission_accepts_can_be_planned(mut gateway in fixtures::gateway()) {
        let mut cluster = fixtures::lab();
        prop_assert!(!admit::review(&gateway, None, &cluster, &admit::Config::default()).has_errors());
        gateway["spec"]["whenUnavailable"] = json!("DropFromCreation");
        let key = Key::new("admission", gateway["metadata"]["name"].as_str().unwrap());
        fixtures::add(&mut cluster, [gateway]);

        let services = serde_json::from_value(json!({"spec": {"cidrs": ["10.96.0.0/12"]}})).unwrap();
        cluster.service_cidrs.insert(Key::global("kubernetes"), services);
        let plan = ClusterPlan::new(Config::default(), &cluster, &Northbound::default());
        let rows = plan.wanted_rows(&key).unwrap();
        let drops = rows.policies.iter().filter(|policy| policy.action == ovn::Action::Drop).count();
        prop_assert_eq!(drops, rows.address_sets.keys().filter(|name| name.contains(".destinations.")).count());

        let [deployment, _] = plan.workload(&key, &cluster).unwrap();
        let deployment: k8s_openapi::api::apps::v1::Deployment = serde_json::from_value(deployment).unwrap();
        prop_assert!(deployment.metadata.name.unwrap().len() <= 242);
        prop_assert!(deployment.metadata.labels.unwrap().values().all(|value| value.len() <= 63));
    }
}

//! The scenes that can share the cluster. They mostly wait, so they run side by side.
//!
//! The suite's other tests disturb the whole cluster, or need a quiet machine. `SCENE=word` picks scenes by name.

use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use super::{balancing, drain, faults, metrics, networks, new_pods, sources, unavailable};

const AT_ONCE: usize = 3;

macro_rules! named {
    ($($scene:path,)*) => { &[$((stringify!($scene), $scene)),*] };
}

/// The longest first.
const SCENES: &[(&str, fn())] = named![
    balancing::every_kind_of_source_is_balanced_per_source_by_ecmp_or_locally,
    unavailable::without_a_replica_traffic_follows_when_unavailable_and_service_returns_unaided,
    drain::a_rolling_update_moves_one_replicas_sources_at_a_time,
    faults::bfd_follows_edits_replicas_and_restarts,
    balancing::scaling_moves_only_the_share_of_the_replica_that_comes_or_goes,
    faults::a_replica_without_an_external_interface_is_no_next_hop_and_the_status_says_why,
    metrics::metrics_show_traffic_connections_flaps_and_ports_running_out,
    networks::bfd_moves_a_custom_vpcs_sources_in_both_families_and_no_other_connection_breaks,
    networks::a_pod_is_selected_by_its_port_on_an_attachment,
    networks::a_family_that_the_external_subnet_lacks_follows_when_unavailable,
    networks::an_ipv6_only_gateway_forwards_and_fails_over,
    networks::a_gateway_waits_for_its_vpc_subnet_and_pool_and_routes_only_that_vpcs_pods,
    new_pods::a_terminating_pod_and_a_virtual_machine_use_the_gateway,
    sources::sources_come_and_go_without_a_restart_or_a_broken_connection,
    sources::selectors_follow_pods_and_namespaces_and_removed_rows_come_back,
    sources::destinations_and_precedence_pick_one_gateway_for_each_packet,
    sources::too_few_addresses_and_a_new_prefix_are_refused,
    unavailable::a_new_gateway_cuts_nobody_off_before_its_bfd_is_up_and_zero_replicas_stay_zero,
];

#[test]
fn scenes_that_share_the_cluster() {
    let word = std::env::var("SCENE").unwrap_or_default();
    let chosen: Vec<_> = SCENES.iter().filter(|(name, _)| name.contains(&word)).collect();
    assert!(!chosen.is_empty(), "no scene has {word:?} in its name");
    let (queue, failed) = (Mutex::new(chosen.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().next();
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some((name, scene)) = next() {
                    let began = Instant::now();
                    let passed = thread::Builder::new().name((*name).into()).spawn(*scene).unwrap().join().is_ok();
                    println!("{name}: {} after {:.0?}", if passed { "ok" } else { "FAILED" }, began.elapsed());
                    failed.lock().extend((!passed).then_some(*name));
                }
            });
        }
    });
    assert_eq!(failed.into_inner(), [""; 0], "these scenes failed");
}

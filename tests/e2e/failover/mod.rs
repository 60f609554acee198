//! Failover, balancing and drains, on real packets. Times are recorded in `target/failover.json`, never asserted.
//!
//! Reports from kube-ovn's tracker and others', and the test of each:
//!
//! | Report | About | Test |
//! |---|---|---|
//! | 6913 | Fewer addresses than replicas | `sources::too_few_addresses…` |
//! | 5202 | A bare address as a source | `sources::sources_come_and_go…` |
//! | 5271, 5348 | One selector omitted; a later pod | `sources::selectors_follow…` |
//! | 5389 | Selectors and VPCs | `networks::a_gateway_waits…`; every other test omits `vpc` |
//! | 5685, 6218, 6222 | A source in the internal subnet | `sources::sources_come_and_go…` |
//! | 7247 | Subnet sources only | `sources::sources_come_and_go…` |
//! | 6927 | `Local` without BFD | `balancing::every_kind_of_source…` |
//! | 6958 | Dual stack inside, IPv4 outside | `networks::a_family_that…` |
//! | 6790, 5598, 5665 | No external interface; the cause in the status | `faults::a_replica_without…` |
//! | 7424 | Interface names | `faults::a_replica_without…`, and all of `tests/agent` |
//! | 5021 | Unequal timers | `faults::bfd_follows…` |
//! | 6787, 7209 | The BFD speaker restarts | `faults::bfd_follows…` |
//! | 6788 | Short timers | `faults::short_timers…` |
//! | 5370 | No replica is left | `unavailable::without_a_replica…` |
//! | 6379 | BFD is not up yet | `unavailable::a_new_gateway…` |
//! | 6100, 6959 | Rows are removed | `sources::selectors_follow…` |
//! | 5490 | A VPC's own default route | `networks::a_gateway_waits…` |
//! | 7292 | A Vpc, Subnet or IPPool changes | `networks::a_gateway_waits…` |
//! | | A namespace's or a pod's labels change | `sources::selectors_follow…` |
//! | | Timers are edited | `faults::bfd_follows…` |
//! | | `replicas: 0` | `unavailable::a_new_gateway…` |
//! | | `prefix` is added or removed | `sources::too_few_addresses…` |
//! | | Gateways overlap | `sources::destinations_and_precedence…` |
//! | | Sources are edited | `sources::sources_come_and_go…` |
//! | Antrea 3361 | First packets | `new_pods::pods_that_connect…` |
//! | Cilium 39118 | The set of replicas changes | `balancing::scaling…`, `faults::a_failed_replicas…` |
//! | OVN-Kubernetes 5606 | Stale state after a restart | `faults::traffic_and_bfd_failover…` |
//! | Cilium 21346 | Ports run out | `metrics::metrics_show…` |

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod balancing;
mod drain;
mod faults;
mod kube_ovn;
mod metrics;
mod networks;
mod new_pods;
mod sources;
mod unavailable;

pub mod cluster;
pub mod gateway;
pub mod net;
pub mod report;
pub mod scene;
pub mod traffic;
pub mod wait;

/// How often a test repeats a fault. Three rounds strike each replica, and each node, once.
pub fn rounds() -> usize {
    let Ok(text) = std::env::var("POSTERN_ROUNDS") else { return 10 };
    let count = text.parse().ok().filter(|count| *count > 0);
    count.unwrap_or_else(|| panic!("POSTERN_ROUNDS is {text:?}; set it to 1 or more"))
}

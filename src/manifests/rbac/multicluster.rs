//! The permissions of the `gateway_node` and `exports` modules.

use super::grant::{Grant, WATCH, on, rule};
use crate::api::views::{AntreaGateway, Node, Pod, ServiceCidr, ServiceEntry, ServiceExport, Slice, VirtualService};

const WRITE: &[&str] = &["create", "patch", "delete"];

pub(super) fn grants() -> [(&'static str, Grant); 7] {
    let events = rule("events.k8s.io", "events", &["create", "patch"]);

    let node_admit = vec![on::<AntreaGateway>(WATCH)];
    let node_observe = [node_admit.clone(), vec![on::<Node>(WATCH), on::<ServiceCidr>(WATCH)]].concat();
    let node_manage = [node_observe.clone(), vec![on::<AntreaGateway>(WRITE), events.clone()]].concat();
    let node_annotate = [node_observe.clone(), vec![on::<Node>(&["patch"]), events.clone()]].concat();

    let admit = vec![on::<ServiceExport>(WATCH), on::<Slice>(WATCH)];
    let observe =
        [admit.clone(), vec![on::<Pod>(WATCH), on::<ServiceEntry>(WATCH), on::<VirtualService>(WATCH)]].concat();
    let writes = vec![
        on::<ServiceExport>(&["patch"]),
        rule("networking.kubeslice.io", "serviceexports/status", &["patch"]),
        on::<ServiceEntry>(WRITE),
        on::<VirtualService>(WRITE),
        events,
    ];
    let manage = [observe.clone(), writes].concat();

    let everywhere = |everywhere| Grant { everywhere, own_namespace: Vec::new() };
    [
        ("gatewayNode.admit", everywhere(node_admit)),
        ("gatewayNode.observe", everywhere(node_observe)),
        ("gatewayNode.manage", everywhere(node_manage)),
        ("gatewayNode.annotate", everywhere(node_annotate)),
        ("exports.admit", everywhere(admit)),
        ("exports.observe", everywhere(observe)),
        ("exports.manage", everywhere(manage)),
    ]
}

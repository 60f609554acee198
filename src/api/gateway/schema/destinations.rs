//! The schema of `spec.destinations`.

use agent::settings::MOST_RESOLVERS;

use super::builder::{Schema, between, choice, list, object, string};
use super::common::cidrs;
use crate::api::gateway::limits;

pub(super) fn schema() -> Schema {
    let port = object()
        .field("protocol", choice(["TCP", "UDP", "SCTP"]), "The transport protocol.")
        .field("port", between(1, u16::MAX), "The port, or the first of a range.")
        .field("endPort", between(1, u16::MAX), "The last port of a range.")
        .required("port");
    object()
        .field("include", cidrs(limits::DESTINATIONS), "Networks or addresses. If this and names are empty, everything.")
        .field("exclude", cidrs(limits::DESTINATIONS), "Networks or addresses to leave out of include and names.")
        .field(
            "names",
            list(string().at_most(limits::NAME + 3)).at_most(limits::NAMES),
            "Host names, as api.bank.example, or *.pay.example for every name below one. An address is let through once \
             a source's lookup of one has led to it. Needs otherwise: Drop.",
        )
        .field(
            "resolvers",
            list(string().at_most(limits::ADDRESS_TEXT)).at_most(MOST_RESOLVERS),
            "The name servers that the sources ask, and whose answers count for names. Defaults to the addresses of the \
             Service kube-system/kube-dns, in the default VPC.",
        )
        .field("ports", list(port).at_most(limits::PORTS), "The ports of include and names. If empty, every port and protocol.")
        // A default would be written into every stored gateway that has destinations.
        .field(
            "otherwise",
            choice(["Bypass", "Drop"]).without_default(),
            "What happens to the sources' other traffic to the outside. Bypass, the default, leaves it to the next \
             gateway, or the usual way out. Drop drops it, and flow logs record that.",
        )
}

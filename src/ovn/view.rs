//! What planning reads from OVN.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Action, Direction, Port, RouterPort, Rows};
use crate::api::Key;

/// Connections at one switch port.
#[derive(Clone, Copy, Debug)]
pub struct Crossing<'a> {
    pub port: &'a str,
    /// `FromLport` at the sender's port, and `ToLport` at its switch's port to the router and at a replica's.
    pub direction: Direction,
    /// Postern's own ACL on a replica's port passes the rest of its tier over.
    pub is_replica: bool,
    pub source: IpAddr,
    /// Of the source's family, and not empty.
    pub destinations: &'a [IpNet],
    /// Whether a NetworkPolicy selects the port, and so decides before the ACLs that rank below it.
    pub has_policy: bool,
}

/// What others' ACLs do with such connections.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AclEffect {
    /// Names the one that drops them all.
    pub dropped_by: Option<String>,
    /// Whether one allows some of them before a NetworkPolicy could deny them.
    pub overrides_policies: bool,
}

/// The northbound database or, where there is no access to it, what the Kubernetes API tells of it.
pub trait OvnView {
    /// The logical switch port of this name.
    fn port(&self, name: &str) -> Option<Port>;
    /// The names of a switch's ports.
    fn ports_on(&self, switch: &str) -> Vec<String>;
    /// The names of those that lead to routers.
    fn ports_to_routers(&self, switch: &str, router: &str) -> Vec<String>;
    fn router_port(&self, name: &str) -> Option<RouterPort>;
    /// Whether the BFD session exists, and OVN forwards to its peer.
    fn is_session_up(&self, router_port: &str, peer: IpAddr) -> bool;
    /// The gateway that has the row of that session, if that is known.
    fn session_owner(&self, router_port: &str, peer: IpAddr) -> Option<Key>;
    /// What those of a gateway's policies do that can match a packet, and have a priority `above` this one.
    fn actions(&self, gateway: &Key, above: u16) -> Vec<Action>;
    /// The sources of the policies that kube-ovn has made for pods' `north_gateway` annotations.
    fn north_gateway_sources(&self) -> Vec<IpAddr>;
    /// Whether any port may have ACLs other than Postern's and those of NetworkPolicies.
    fn has_foreign_acls(&self) -> bool {
        false
    }
    fn acl_effect(&self, _: &Crossing) -> AclEffect {
        AclEffect::default()
    }
    /// Whether [`rows`](Self::rows) and [`owners`](Self::owners) can tell anything.
    fn shows_rows(&self) -> bool;
    /// A gateway's present rows, [normalized](Rows::normalized). What someone edited into a form that [`Rows`] cannot
    /// hold is left out, so only a [`Transaction`](super::Transaction) can tell that nothing differs.
    fn rows(&self, gateway: &Key) -> Option<Rows>;
    /// The gateways that have rows, in order.
    fn owners(&self) -> Vec<Key>;
}

//! Why a gateway is not as its spec asks.

/// A status reason. Where kube-ovn has one that fits, the name is kube-ovn's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidSpec,
    NotPermitted,
    AddressWithdrawn,
    TooManyOverlaps,
    Shadowed,
    AddressInUse,
    AddressNotReserved,
    PodsNotHeld,
    SourceHasOwnRoute,
    AgentChangeRefused,
    GetVpcFailed,
    ServiceCIDRUnknown,
    SourceSubnetNotReady,
    SubnetNotRouted,
    SubnetIsPrivate,
    NoResolver,
    BgpConfUnusable,
    BgpSessionDown,
    VpcBfdPortNotEnabled,
    AddFinalizerFailed,
    ReconcileWorkloadFailed,
    ReconcileOVNRoutesFailed,
    OVNNotApplying,
    WorkloadNetworkNotReady,
    ProbeFailed,
    ReplicaFailedProbe,
    SourcesBlocked,
    AllSourcesBlocked,
    Processing,
    Paused,
    ScaledToZero,
    DeleteFailed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// Names the cause and, where there is one, the fix.
    pub message: String,
}

/// The first `limit` of a list, with a word if there are more. They are not counted, which would change the status with
/// each one that comes or goes.
pub fn first_of(mut items: impl Iterator<Item = impl ToString>, limit: usize, separator: &str) -> String {
    let mut shown: Vec<String> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    shown.extend(items.next().map(|_| "and more".into()));
    shown.join(separator)
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Problem {
        Problem { reason: self, message: message.into() }
    }
}

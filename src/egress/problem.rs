//! Why a gateway is not as its spec asks.

/// A status reason. Where kube-ovn has one that fits, the name is kube-ovn's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidSpec,
    TooManyOverlaps,
    GetVpcFailed,
    ServiceCIDRUnknown,
    SourceSubnetNotReady,
    SubnetNotRouted,
    SubnetIsPrivate,
    VpcBfdPortNotEnabled,
    AddFinalizerFailed,
    ReconcileWorkloadFailed,
    ReconcileOVNRoutesFailed,
    OVNNotApplying,
    WorkloadNetworkNotReady,
    Processing,
    ScaledToZero,
    DeleteFailed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// Names the cause and, where there is one, the fix.
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Problem {
        Problem { reason: self, message: message.into() }
    }
}

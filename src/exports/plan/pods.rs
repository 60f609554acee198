//! Which pods an export offers, and why not the others.

use std::{collections::BTreeMap, net::IpAddr};

use crate::api::{
    Cluster, Selector,
    views::{Pod, ServiceExport, Slice},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LeftOut {
    #[error("is terminating")]
    Terminating,
    #[error("has not started, or has finished")]
    NoAddress,
    #[error("has no NSM address in the Slice's status.appPods")]
    NotInSlice,
    #[error("is not Ready")]
    NotReady,
}

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub pod: IpAddr,
    pub nsm: IpAddr,
}

/// The pods that match the selector, by name.
#[derive(Debug)]
pub struct Selection(pub BTreeMap<String, Result<Addresses, LeftOut>>);

impl Selection {
    pub fn new(export: &ServiceExport, selector: &Selector, slice: &Slice, cluster: &Cluster) -> Self {
        let needs_ready = export.publish_not_ready.as_deref() != Some("true");
        let judge = |key, pod: &Pod| {
            let address =
                pod.address.ok_or(if pod.deleted().is_some() { LeftOut::Terminating } else { LeftOut::NoAddress })?;
            let nsm = *slice.pods.get(key).ok_or(LeftOut::NotInSlice)?;
            if needs_ready && !pod.ready { Err(LeftOut::NotReady) } else { Ok(Addresses { pod: address, nsm }) }
        };
        let pods =
            cluster.pods.in_namespace(&export.metadata.namespace).filter(|(_, pod)| selector.matches(&pod.labels));
        Self(pods.map(|(key, pod)| (key.name.clone(), judge(key, pod))).collect())
    }

    pub fn is_any_exported(&self) -> bool {
        self.0.values().any(Result::is_ok)
    }

    /// A line for each pod, those that are left out first.
    pub fn describe(&self) -> Vec<String> {
        if self.0.is_empty() {
            return vec!["no pod of the namespace matches the selector".into()];
        }
        let mut pods = Vec::from_iter(&self.0);
        pods.sort_by_key(|(_, verdict)| verdict.is_ok());
        let line = |(name, verdict): (_, &Result<Addresses, LeftOut>)| match verdict {
            Ok(addresses) => format!("pod {name} is exported at {}", addresses.nsm),
            Err(reason) => format!("pod {name} {reason}"),
        };
        pods.into_iter().map(line).collect()
    }
}

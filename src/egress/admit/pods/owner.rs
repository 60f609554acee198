//! The gateway that a pod belongs to, and which reserved addresses that entitles it to.

use std::net::IpAddr;

use serde_json::Value;

use super::reservations::Reservation;
use crate::{
    api::{
        Cluster, Key,
        gateway::{
            LABEL, NAMESPACE_LABEL,
            v2::{self, Gateway, is_being_deleted},
        },
        hash,
        views::KubeOvnGateway,
    },
    egress::{
        admit::{Config, listed::external, neighbours::born},
        names,
    },
};

const KUBE_OVN_LABEL: &str = "ovn.kubernetes.io/vpc-egress-gateway";

pub(super) enum Owner<'a> {
    Postern(&'a Key, &'a Gateway),
    KubeOvn(&'a Key, &'a KubeOvnGateway),
}

impl<'a> Owner<'a> {
    /// Anyone can set a label, so it counts only in a namespace where the gateway that it names has its pods.
    pub fn of(pod: &'a Value, namespace: &'a str, cluster: &'a Cluster, config: &Config) -> Option<Self> {
        let label = |key| pod["metadata"]["labels"][key].as_str();
        let ours = label(LABEL).and_then(|name| {
            let mut gateways = cluster.gateways.in_namespace(label(NAMESPACE_LABEL).unwrap_or(namespace));
            gateways.find(|(key, _)| names::label(&key.name) == name).filter(|(_, gateway)| {
                namespace == config.namespace || gateway.reported_workload().is_some_and(|it| it.namespace == namespace)
            })
        });
        let theirs = label(KUBE_OVN_LABEL).and_then(|label| {
            cluster.kube_ovn_gateways.in_namespace(namespace).find(|(key, _)| kube_ovn_label(&key.name) == label)
        });
        ours.map(|(key, gateway)| Self::Postern(key, gateway)).or(theirs.map(|(key, it)| Self::KubeOvn(key, it)))
    }

    pub fn namespace(&self) -> &str {
        let (Self::Postern(key, _) | Self::KubeOvn(key, _)) = self;
        &key.namespace
    }

    pub fn may_take(&self, address: IpAddr, reservation: &Reservation) -> bool {
        let holder = &reservation.gateway;
        let since = born(holder.metadata.creation_timestamp.as_ref());
        let lists = |spec: &v2::Spec| {
            spec.external.subnet == holder.spec.external.subnet && external(spec).addresses().any(|it| it == address)
        };
        match *self {
            Self::Postern(key, _) if *key == reservation.key => true,
            // The older of two keeps an address, even while something else is wrong with its spec.
            Self::Postern(key, gateway) => {
                let is_older = (born(gateway.metadata.creation_timestamp.as_ref()), key) < (since, &reservation.key);
                lists(&gateway.spec) && (is_older || !reservation.listed || is_being_deleted(&holder.metadata))
            }
            // In a migration, or on the way back, both list the address. A stranger's later gateway gains nothing.
            Self::KubeOvn(key, gateway) => {
                lists(&gateway.spec)
                    && (key.namespace == reservation.key.namespace || born(gateway.created.as_ref()) < since)
            }
        }
    }
}

/// kube-ovn ends a name that is too long for a label with a hash.
fn kube_ovn_label(name: &str) -> String {
    if name.len() <= 63 { name.into() } else { format!("{}-{}", &name[..name.floor_char_boundary(54)], hash(name, 4)) }
}

//! What Postern knows of a cluster: one table for each kind. Watches fill it, or files do.

use std::{any::Any, collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Key, gateway::v2, views};

/// Where the API serves a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The name that kubectl and CRDs use, such as `subnets.kubeovn.io`.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.into() } else { format!("{}.{}", self.plural, self.group) }
    }
}

/// The part of a kind that Postern keeps, and the table that it is kept in.
pub trait View: DeserializeOwned + PartialEq + Send + Sync + 'static {
    const KIND: Kind;

    fn table(cluster: &Cluster) -> &Table<Self>;
    fn table_mut(cluster: &mut Cluster) -> &mut Table<Self>;
}

/// The objects of one kind.
#[derive(Debug)]
pub struct Table<T> {
    objects: BTreeMap<Key, Arc<T>>,
    /// Objects that exist and could not be decoded, with the reason. Their last good form stays in the table.
    pub undecodable: BTreeMap<Key, String>,
    /// Whether the table holds every object of its kind. Until then, absence proves nothing.
    pub whole: bool,
    derived: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), undecodable: BTreeMap::new(), whole: false, derived: Mutex::default() }
    }
}

impl<T> Table<T> {
    pub fn get(&self, key: &Key) -> Option<&Arc<T>> {
        self.objects.get(key)
    }

    /// Looks up a cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<&Arc<T>> {
        self.get(&Key::global(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Arc<T>)> {
        self.objects.iter()
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Arc<T>)> {
        self.objects.range(Key::new(namespace, "")..).take_while(move |(key, _)| key.namespace == namespace)
    }

    /// The namespaces that hold an object, each found without walking its objects.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let after = |key: &&Key| self.objects.range(Key::new(format!("{}\0", key.namespace), "")..).next();
        std::iter::successors(self.objects.keys().next(), move |key| after(key).map(|(key, _)| key))
            .map(|key| key.namespace.as_str())
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// Something that follows from the objects alone, such as an index. It is kept, by its type, until one changes.
    pub fn derived<D: Any + Send + Sync>(&self, derive: impl FnOnce() -> D) -> Arc<D> {
        let mut all = self.derived.lock();
        all.iter().find_map(|kept| kept.clone().downcast().ok()).unwrap_or_else(|| {
            let made = Arc::new(derive());
            all.push(made.clone());
            made
        })
    }

    pub fn insert(&mut self, key: Key, object: T) {
        self.derived.get_mut().clear();
        self.undecodable.remove(&key);
        self.objects.insert(key, Arc::new(object));
    }

    /// Returns whether the object was known.
    pub fn remove(&mut self, key: &Key) -> bool {
        self.derived.get_mut().clear();
        self.undecodable.remove(key).is_some() | self.objects.remove(key).is_some()
    }
}

macro_rules! tables {
    ($($field:ident: $view:ty = $group:literal, $version:literal, $name:literal, $plural:literal;)*) => {
        #[derive(Debug, Default)]
        pub struct Cluster {
            $(pub $field: Table<$view>,)*
        }

        impl Cluster {
            /// Adds a manifest to its kind's table. Returns false for a kind that has none.
            pub fn insert_manifest(&mut self, manifest: &Value) -> Result<bool, serde_json::Error> {
                let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
                let key = Key::new(text("/metadata/namespace"), text("/metadata/name"));
                $(if text("/kind") == $name && text("/apiVersion") == <$view>::KIND.api_version() {
                    self.$field.insert(key, serde::Deserialize::deserialize(manifest)?);
                    return Ok(true);
                })*
                Ok(false)
            }
        }

        $(impl View for $view {
            const KIND: Kind = Kind { group: $group, version: $version, name: $name, plural: $plural };

            fn table(cluster: &Cluster) -> &Table<Self> {
                &cluster.$field
            }

            fn table_mut(cluster: &mut Cluster) -> &mut Table<Self> {
                &mut cluster.$field
            }
        })*
    };
}

tables! {
    gateways: v2::Gateway = "postern.dev", "v2", "VpcEgressGateway", "vpcegressgateways";
    kube_ovn_gateways: views::KubeOvnGateway = "kubeovn.io", "v1", "VpcEgressGateway", "vpc-egress-gateways";
    vpcs: views::Vpc = "kubeovn.io", "v1", "Vpc", "vpcs";
    subnets: views::Subnet = "kubeovn.io", "v1", "Subnet", "subnets";
    pools: views::Pool = "kubeovn.io", "v1", "IPPool", "ippools";
    attachments: views::Attachment = "k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition", "network-attachment-definitions";
    networks: views::Network = "k8s.plugin.opnfv.org", "v1alpha1", "Network", "networks";
    namespaces: views::Namespace = "", "v1", "Namespace", "namespaces";
    nodes: views::Node = "", "v1", "Node", "nodes";
    pods: views::Pod = "", "v1", "Pod", "pods";
    services: views::Service = "", "v1", "Service", "services";
    endpoint_slices: views::EndpointSlice = "discovery.k8s.io", "v1", "EndpointSlice", "endpointslices";
    service_cidrs: views::ServiceCidr = "networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs";
    network_policies: views::NetworkPolicy = "networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies";
    antrea_gateways: views::AntreaGateway = "multicluster.crd.antrea.io", "v1alpha1", "Gateway", "gateways";
    exports: views::ServiceExport = "networking.kubeslice.io", "v1beta1", "ServiceExport", "serviceexports";
    slices: views::Slice = "networking.kubeslice.io", "v1beta1", "Slice", "slices";
    export_configs: views::ExportConfig = "controller.kubeslice.io", "v1alpha1", "ServiceExportConfig", "serviceexportconfigs";
    service_entries: views::ServiceEntry = "networking.istio.io", "v1beta1", "ServiceEntry", "serviceentries";
    virtual_services: views::VirtualService = "networking.istio.io", "v1beta1", "VirtualService", "virtualservices";
    deployments: views::Deployment = "apps", "v1", "Deployment", "deployments";
    replica_sets: views::ReplicaSet = "apps", "v1", "ReplicaSet", "replicasets";
    budgets: views::Budget = "policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_derived_lasts_until_an_object_changes() {
        let mut table = Table::default();
        assert_eq!(*table.derived(|| 1), 1);
        assert_eq!((*table.derived(|| 2), *table.derived(|| "other")), (1, "other"));
        table.insert(Key::global("a"), ());
        assert_eq!(*table.derived(|| 3), 3);
        table.remove(&Key::global("a"));
        assert_eq!(*table.derived(|| 4), 4);
    }
}

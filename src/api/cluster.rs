//! What Postern knows of a cluster: one table for each kind. Watches fill it, or files do.

use std::borrow::Cow;

use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Key, Kind, Labels, NAMESPACE_NAME, Table, egress_pool::EgressPool, gateway::v2, views};

/// The part of a kind that Postern keeps, and the table that it is kept in.
pub trait View: DeserializeOwned + PartialEq + Send + Sync + 'static {
    const KIND: Kind;
    const NAMESPACED: bool;

    fn table(cluster: &Cluster) -> &Table<Self>;
    fn table_mut(cluster: &mut Cluster) -> &mut Table<Self>;
}

macro_rules! tables {
    ($($field:ident: $view:ty = $group:literal, $version:literal, $name:literal, $plural:literal, $namespaced:literal;)*) => {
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
            const NAMESPACED: bool = $namespaced;

            fn table(cluster: &Cluster) -> &Table<Self> {
                &cluster.$field
            }

            fn table_mut(cluster: &mut Cluster) -> &mut Table<Self> {
                &mut cluster.$field
            }
        })*
    };
}

// Group, version, kind, plural, and whether it is namespaced.
tables! {
    gateways: v2::Gateway = "postern.dev", "v2", "VpcEgressGateway", "vpcegressgateways", true;
    egress_pools: EgressPool = "postern.dev", "v2", "EgressPool", "egresspools", false;
    kube_ovn_gateways: views::KubeOvnGateway = "kubeovn.io", "v1", "VpcEgressGateway", "vpc-egress-gateways", true;
    vpcs: views::Vpc = "kubeovn.io", "v1", "Vpc", "vpcs", false;
    subnets: views::Subnet = "kubeovn.io", "v1", "Subnet", "subnets", false;
    pools: views::Pool = "kubeovn.io", "v1", "IPPool", "ippools", false;
    vips: views::Vip = "kubeovn.io", "v1", "Vip", "vips", false;
    bgp_confs: views::BgpConf = "kubeovn.io", "v1", "BgpConf", "bgp-confs", false;
    attachments: views::Attachment = "k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition", "network-attachment-definitions", true;
    networks: views::Network = "k8s.plugin.opnfv.org", "v1alpha1", "Network", "networks", true;
    namespaces: views::Namespace = "", "v1", "Namespace", "namespaces", false;
    nodes: views::Node = "", "v1", "Node", "nodes", false;
    pods: views::Pod = "", "v1", "Pod", "pods", true;
    services: views::Service = "", "v1", "Service", "services", true;
    endpoint_slices: views::EndpointSlice = "discovery.k8s.io", "v1", "EndpointSlice", "endpointslices", true;
    service_cidrs: views::ServiceCidr = "networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs", false;
    network_policies: views::NetworkPolicy = "networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies", true;
    antrea_gateways: views::AntreaGateway = "multicluster.crd.antrea.io", "v1alpha1", "Gateway", "gateways", true;
    exports: views::ServiceExport = "networking.kubeslice.io", "v1beta1", "ServiceExport", "serviceexports", true;
    slices: views::Slice = "networking.kubeslice.io", "v1beta1", "Slice", "slices", true;
    export_configs: views::ExportConfig = "controller.kubeslice.io", "v1alpha1", "ServiceExportConfig", "serviceexportconfigs", true;
    service_entries: views::ServiceEntry = "networking.istio.io", "v1beta1", "ServiceEntry", "serviceentries", true;
    virtual_services: views::VirtualService = "networking.istio.io", "v1beta1", "VirtualService", "virtualservices", true;
    deployments: views::Deployment = "apps", "v1", "Deployment", "deployments", true;
    replica_sets: views::ReplicaSet = "apps", "v1", "ReplicaSet", "replicasets", true;
    mutating_webhooks: views::MutatingWebhooks = "admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", false;
    key_secrets: views::KeySecret = "", "v1", "Secret", "secrets", true;
    budgets: views::Budget = "policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets", true;
}

impl Cluster {
    /// A pod's event can overtake its namespace's, and then only the name is known.
    pub fn namespace_labels(&self, name: &str) -> Cow<'_, Labels> {
        let unseen = || Cow::Owned([(NAMESPACE_NAME, name)].into_iter().collect());
        self.namespaces.named(name).map_or_else(unseen, |namespace| Cow::Borrowed(&namespace.labels))
    }

    /// When the deletion of a pod, or of its namespace, was first asked for.
    pub fn pod_deleted(&self, pod: &Key) -> Option<Timestamp> {
        let namespace = self.namespaces.named(&pod.namespace).and_then(|namespace| namespace.deleted);
        self.pods.get(pod)?.deleted().into_iter().chain(namespace).min()
    }

    /// Only the release's own Secret is watched.
    pub fn signing_key(&self) -> Option<&views::SigningKey> {
        self.key_secrets.iter().next().map(|(_, secret)| &secret.data)
    }

    /// The addresses that the API server's own slice lists.
    pub fn api_servers(&self) -> &[std::net::IpAddr] {
        let (namespace, name) = views::EndpointSlice::API_SERVER;
        self.endpoint_slices.get(&Key::new(namespace, name)).map_or(&[], |slice| &slice.addresses)
    }
}

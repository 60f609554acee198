//! Slim, read-only views of other projects' kinds. Each keeps only what Postern decides by, so that a change to
//! anything else compares equal and wakes nobody.

mod antrea;
mod bgp_conf;
mod core;
mod decode;
mod istio;
mod kube_ovn;
mod kube_ovn_controller;
mod kubeslice;
mod network_policy;
pub mod ovn4nfv;
mod pod;
mod pod_annotations;
mod service;
mod signing_key;
mod vip;
mod webhooks;
mod workload;

pub use core::{Namespace, Node, ServiceCidr};

pub use antrea::{AntreaGateway, Candidacy};
pub use bgp_conf::{BgpConf, BgpConfSpec};
pub use decode::Condition;
pub(crate) use decode::comma_list;
use decode::{condition, nullable};
pub use istio::{ServiceEntry, VirtualService};
pub use kube_ovn::{Attachment, BfdPort, Block, KubeOvnGateway, Pool, Provider, Subnet, Vpc};
pub use kube_ovn_controller::KubeOvnController;
pub use kubeslice::{
    DiscoveryEndpoint, DiscoveryPort, ExportConfig, ExportConfigSpec, ExportPort, ExportSpec, ExportStatus,
    ExportedPod, IngressPod, ServiceExport, Slice,
};
pub use network_policy::{NetworkPolicy, PolicyRule};
pub use ovn4nfv::Network;
pub use pod::{AttachedPod, GatewayPod, HeldPod, Pod, SERVING};
pub use pod_annotations::{NETWORKS, OWN_ROUTES};
pub use service::{EndpointSlice, Service, ServicePort};
pub use signing_key::{KeySecret, SigningKey};
pub use vip::Vip;
pub use webhooks::MutatingWebhooks;
pub use workload::{AgentConfig, Budget, Deployment, ReplicaSet};

//! The kinds that the module reads. Its watches, its RBAC rules and the command line all follow these lists.

use crate::api::{
    Filter, KindLoader,
    egress_pool::EgressPool,
    gateway::{LABEL, v2::Gateway},
    views,
};

pub const ADMISSION_INPUTS: &[KindLoader] = &[
    KindLoader::of::<Gateway>(),
    KindLoader::of::<EgressPool>().optional(),
    KindLoader::of::<views::KubeOvnGateway>().optional(),
    KindLoader::of::<views::Vpc>().optional(),
    KindLoader::of::<views::Subnet>().optional(),
    KindLoader::of::<views::Pool>().optional(),
    KindLoader::of::<views::BgpConf>().optional(),
    KindLoader::of::<views::Attachment>().optional(),
    KindLoader::of::<views::Namespace>(),
    KindLoader::of::<views::Node>(),
    KindLoader::of::<views::ServiceCidr>(),
    KindLoader::of::<views::NetworkPolicy>().optional(),
];

/// Planning reads these too. Admission uses the pods for its warnings, where they are at hand.
pub const PLANNING_INPUTS: &[KindLoader] = &[
    KindLoader::of::<views::Pod>(),
    KindLoader::of::<views::Service>(),
    KindLoader::of::<views::EndpointSlice>().only(Filter::Named(views::EndpointSlice::API_SERVER)),
    KindLoader::of::<views::Deployment>().only(Filter::Labelled(LABEL)),
    KindLoader::of::<views::ReplicaSet>().only(Filter::Labelled(LABEL)),
    KindLoader::of::<views::Budget>().only(Filter::Labelled(LABEL)),
    KindLoader::of::<views::Vip>().only(Filter::Labelled(LABEL)).optional(),
];

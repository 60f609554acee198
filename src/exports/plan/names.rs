//! KubeSlice's names for the parts of an export. Other clusters depend on them.

use crate::api::{Key, hash};

const DOMAIN: &str = ".svc.slice.local";

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub export: &'a Key,
    pub cluster: &'a str,
}

impl Names<'_> {
    pub fn service(self) -> String {
        format!("{}.{}{DOMAIN}", self.export.name, self.export.namespace)
    }

    pub fn pod(self, pod: &str) -> String {
        format!("{pod}.{}.{}", self.cluster, self.service())
    }

    pub fn ingress(self) -> String {
        format!("{}-ingress.{}.{}{DOMAIN}", self.export.name, self.cluster, self.export.namespace)
    }

    pub fn virtual_service(self) -> String {
        format!("{}-{}", self.export.name, self.export.namespace)
    }

    pub fn on_hub(self) -> String {
        format!("{}-{}", self.virtual_service(), self.cluster)
    }

    /// KubeSlice's name, and a hash that tells apart two exports of one pod.
    pub fn service_entry(self, pod: &str) -> String {
        let head = pod[..pod.floor_char_boundary(160)].trim_end_matches(['.', '-']);
        format!("{head}-{}-ingress-{}", self.export.namespace, hash(&self.pod(pod), 5))
    }
}

/// The export whose service has this DNS name.
pub fn export_of(service: &str) -> Option<Key> {
    service.strip_suffix(DOMAIN)?.rsplit_once('.').map(|(name, namespace)| Key::new(namespace, name))
}

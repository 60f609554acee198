//! Postern: an egress gateway for Kubernetes.

apiVersion: v2
name: postern
description: An egress gateway for Kubernetes clusters that run kube-ovn
type: application
version: 0.1.0
appVersion: 0.1.0
# Gateways learn the Service ranges from ServiceCIDR objects, which are stable from 1.33.
kubeVersion: ">=1.33.0-0"
keywords: [egress, kube-ovn, ovn]

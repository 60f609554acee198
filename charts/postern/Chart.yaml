apiVersion: v2
name: postern
description: An egress gateway for Kubernetes clusters that run kube-ovn
type: application
version: 0.1.0
appVersion: 0.1.0
# The webhooks rely on matchConditions, which are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [egress, kube-ovn, ovn]

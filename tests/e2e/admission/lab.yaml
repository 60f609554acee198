# What the lab already has. Offline tests load this file; the end-to-end suite does not apply it.
apiVersion: kubeovn.io/v1
kind: Vpc
metadata: {name: ovn-cluster}
status:
  router: ovn-cluster
  defaultLogicalSwitch: ovn-default
  bfdPort: {name: bfd@ovn-cluster, ip: "10.255.255.255,fd00:ff::1"}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: ovn-default}
spec: {default: true, cidrBlock: "10.16.0.0/16,fd00:10:16::/112", gateway: "10.16.0.1,fd00:10:16::1"}
status: {conditions: [{type: Validated, status: "True"}]}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: external}
spec:
  cidrBlock: 198.51.100.0/24,2001:db8:1::/64
  gateway: 198.51.100.1,2001:db8:1::1
  provider: external.kube-system
status: {conditions: [{type: Validated, status: "True"}]}
---
{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: external, namespace: kube-system}}
---
{apiVersion: v1, kind: Node, metadata: {name: node1, labels: {kubernetes.io/hostname: node1}}}
---
{apiVersion: v1, kind: Node, metadata: {name: node2, labels: {kubernetes.io/hostname: node2}}}
---
{apiVersion: v1, kind: Node, metadata: {name: node3, labels: {kubernetes.io/hostname: node3}}}

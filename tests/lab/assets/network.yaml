# What kube-ovn makes by itself, and a BFD port.
apiVersion: kubeovn.io/v1
kind: Vpc
metadata: {name: ovn-cluster}
spec:
  bfdPort: {enabled: true, ip: "10.255.255.255,fd00:ffff::ffff"}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: ovn-default}
spec: {vpc: ovn-cluster, default: true, natOutgoing: true, cidrBlock: "10.16.0.0/16,fd00:10:16::/112"}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: join}
spec: {vpc: ovn-cluster, cidrBlock: "100.64.0.0/16,fd00:100:64::/112"}

# The network that the example gateways use. Change the interface and the addresses to those of your nodes' outside link.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: external, namespace: kube-system}
spec:
  config: |
    {"cniVersion": "0.3.0", "type": "macvlan", "master": "eth1", "mode": "bridge",
     "ipam": {"type": "kube-ovn", "provider": "external.kube-system",
              "server_socket": "/run/openvswitch/kube-ovn-daemon.sock"}}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: external}
spec:
  provider: external.kube-system # <attachment>.<its namespace>
  cidrBlock: 198.51.100.0/24
  gateway: 198.51.100.1
  excludeIps: [198.51.100.1..198.51.100.99] # kept for gateways that name their addresses

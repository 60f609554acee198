apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: external}
spec:
  provider: external.kube-system
  cidrBlock: 198.51.100.0/24,2001:db8:1::/64
  gateway: 198.51.100.1,2001:db8:1::1
  # Kept for static addresses.
  excludeIps: [198.51.100.1..198.51.100.99, "2001:db8:1::1..2001:db8:1::ff"]
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: external, namespace: kube-system}
spec:
  config: '{"cniVersion": "0.3.0", "type": "macvlan", "master": "eth1", "mode": "bridge",
    "ipam": {"type": "kube-ovn", "provider": "external.kube-system",
    "server_socket": "/run/openvswitch/kube-ovn-daemon.sock"}}'

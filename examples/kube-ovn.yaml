# One of kube-ovn's own gateways. Postern checks it, and `postern convert --to v2` makes it one of Postern's.
apiVersion: kubeovn.io/v1
kind: VpcEgressGateway
metadata: {name: legacy, namespace: legacy}
spec:
  replicas: 2
  externalSubnet: external
  externalIPs: [198.51.100.50, 198.51.100.51]
  policies:
    - ipBlocks: [10.16.10.0/24]
      snat: true

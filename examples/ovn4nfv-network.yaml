# An OVN switch on ovn4nfv's router. It needs the networks module, which is off by default.
apiVersion: k8s.plugin.opnfv.org/v1alpha1
kind: Network
metadata: {name: front, namespace: shop}
spec:
  cniType: ovn4nfv
  ipv4Subnets:
    - name: main
      subnet: 172.30.11.0/24
      gateway: 172.30.11.1/24 # by default the subnet's first address
      excludeIps: 172.30.11.2 172.30.11.5..172.30.11.9 # never handed out

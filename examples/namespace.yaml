# Every pod of one namespace leaves by one known address.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: exit, namespace: shop}
spec:
  external: {subnet: external, ips: [198.51.100.10]}
  sources:
    - pods: {} # of this namespace; with namespaceSelector: {}, of every namespace

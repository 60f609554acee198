# The router learns the egress address from the replica that holds it, so it need not be in the external subnet.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: routed, namespace: archive}
spec:
  replicas: 2
  external: {subnet: external}
  egressIPs: [203.0.113.150]
  sources:
    - pods: {}
  bgp:
    localASN: 65010
    peers: [{address: 198.51.100.1, asn: 65000}]

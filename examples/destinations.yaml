# Only traffic to one partner takes the gateway. The rest leaves as before.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: partner, namespace: billing}
spec:
  external: {subnet: external, ips: [198.51.100.30]}
  sources:
    - pods:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: billing}}
  destinations:
    include: [203.0.113.0/24]
    exclude: [203.0.113.128/25]
  precedence: 10 # wins over other gateways that choose the same pods

# Two replicas. When one dies, OVN moves its pods to the other. BFD needs spec.bfdPort on the Vpc.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: payments, namespace: payments}
spec:
  replicas: 2
  external: {subnet: external, ips: [198.51.100.20, 198.51.100.21]} # your partner allows both
  # On a dual-stack subnet, fix the IPv6 addresses too: "198.51.100.20,2001:db8:1::20".
  sources:
    - pods:
        podSelector: {matchLabels: {app: api}}
  bfd: {enabled: true, minRX: 100, minTX: 100, multiplier: 3} # milliseconds

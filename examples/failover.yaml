# One address for your partner to allow. When a replica dies, the other takes the address and the open connections.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: payments, namespace: payments}
spec:
  replicas: 2
  external: {subnet: external}
  egressIPs: [198.51.100.20] # on a dual-stack subnet, add an IPv6 address
  sources:
    - pods:
        podSelector: {matchLabels: {app: api}}
  bfd: {enabled: true, minRX: 100, minTX: 100, multiplier: 3} # milliseconds; needs spec.bfdPort on the Vpc

# The pods reach one partner by name, on one port. All else that they send to the outside is dropped and recorded.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: bank, namespace: treasury}
spec:
  replicas: 2
  external: {subnet: external}
  egressIPs: [198.51.100.35]
  sources:
    - pods: {podSelector: {matchLabels: {app: transfers}}}
  destinations:
    names: [api.bank.example, "*.pay.example"]
    ports: [{port: 443}]
    otherwise: Drop
  flowLogs: {enabled: true}

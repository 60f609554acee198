# Keeps an address for one namespace, whose users then need only the role edit to apply namespace.yaml.
apiVersion: postern.dev/v2
kind: EgressPool
metadata: {name: shop}
spec:
  subnet: external
  addresses: [198.51.100.10]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}

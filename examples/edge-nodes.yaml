# Replicas on the nodes that have the outside link, with a limit on their bandwidth.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: edge, namespace: reports}
spec:
  replicas: 2
  external: {subnet: external} # any free addresses; status.externalIPs shows them
  sources:
    - pods:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: reports}}
  trafficPolicy: Local # a pod on a replica's node uses that replica
  whenUnavailable: Bypass # with no replica, leaving by the node beats not leaving
  workload:
    nodeSelector: [{matchLabels: {example.com/edge: "true"}}]
    tolerations: [{key: example.com/edge, operator: Exists}]
    bandwidth: {egress: 500M} # bits a second, for each replica

# Every pod of the default subnet that no other gateway takes leaves by one address, except the cluster's own.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: catch-all, namespace: network}
spec:
  external: {subnet: external, ips: [198.51.100.60]}
  sources:
    - cidrs: [10.16.0.0/16]
      except:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  precedence: -1 # below the teams' gateways, whose pods it would otherwise take

# Sources by address. One range is translated, and the other keeps its pods' own addresses.
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: batch, namespace: batch}
spec:
  external: {subnet: external, ips: [198.51.100.40]}
  sources:
    - cidrs: [10.16.8.0/24] # or whole subnets, as in subnets: [batch]
    - cidrs: [10.16.9.0/24]
      snat: false # the outside needs a route to this range through 198.51.100.40

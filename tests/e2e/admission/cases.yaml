# Each case is a gateway, and all that admission says of it, in a cluster that holds lab.yaml and world.yaml.
#
#   spec       a merge patch on {external: {subnet: external}, sources: [{cidrs: [10.16.8.0/24]}]}, in v2's layout
#   v1         a merge patch on that spec once it is converted to v1's layout
#   in         the API versions to try, of v2, v1 and kube-ovn; all three by default
#   errors, warnings   [field, part of the reason], or [field in v2, field in v1, part of the reason]
#   validOnceStored    the controller only warns of the errors

# Accepted as people write it
- name: the smallest gateway
- name: no replicas
  spec: {replicas: 0}
- name: bare addresses and upper case
  spec: {sources: [{cidrs: [10.16.8.7, "FD00:10:16::AB", "FD00:10:16::100/120"]}]}
- name: pairs with a space after the comma, in either order
  spec:
    replicas: 2
    external: {ips: ["198.51.100.210, 2001:DB8:1::D2", "2001:db8:1::d3,198.51.100.211"]}
- name: a static address inside excludeIps
  spec: {external: {subnet: admission-v4, ips: [192.0.2.10]}}
- name: a pool of the subnet
  spec: {external: {subnet: admission-v4, ipPool: admission-pool}}
- name: a name of 253 characters
  nameLength: 253
- name: every workload field
  spec:
    trafficPolicy: Local
    bfd: {enabled: true, minRX: 100, minTX: 100, multiplier: 255}
    workload:
      prefix: edge.
      podAntiAffinity: Preferred
      nodeSelector:
        - matchFields: [{key: metadata.name, operator: In, values: [node1]}]
        - matchExpressions: [{key: example.com/rack, operator: Gt, values: ["3"]}]
      tolerations: [{operator: Exists}, {key: a, value: b, effect: NoExecute, tolerationSeconds: 5}]
      resources: {requests: {cpu: 100m, memory: 1Gi}, limits: {cpu: 1, memory: 4294967296}}
      bandwidth: {ingress: 100, egress: 1.5Gi}
- name: every field that v2 adds
  in: [v2, v1]
  spec:
    destinations: {include: [203.0.113.0/24], exclude: [203.0.113.128/25]}
    precedence: -3
    balancing: PerSource
    whenUnavailable: Bypass

# Counts
- name: too many replicas
  spec: {replicas: 11}
  errors: [[spec.replicas, "must be from 0 to 10, not 11"]]
- name: fewer than no replicas
  spec: {replicas: -1}
  errors: [[spec.replicas, "must be from 0 to 10, not -1"]]
- name: fewer addresses than replicas
  spec: {replicas: 2, external: {ips: [198.51.100.210]}}
  errors: [[spec.external.ips, spec.externalIPs, "2 replicas need 2 addresses, and 1 is listed; add one, or use spec.external"]]
- name: fewer addresses than replicas in one family
  spec: {replicas: 2, internal: {ips: ["10.16.9.1,fd00:10:16::901", 10.16.9.2]}}
  errors: [[spec.internal.ips, spec.internalIPs, "2 replicas need 2 IPv6 addresses, and 1 is listed"]]

# Static addresses and pools
- name: addresses with a pool
  spec: {external: {subnet: admission-v4, ips: [192.0.2.10], ipPool: admission-pool}}
  errors: [[spec.external.ipPool, spec.externalIPPool, cannot be set together with spec.external]]
- name: malformed and ambiguous addresses
  spec:
    external:
      ips: [198.51.100.300, 198.51.100.010, "::ffff:198.51.100.9", 198.51.100.9/24, "198.51.100.8,198.51.100.9", "fe80::1%eth0"]
  errors:
    - ["spec.external.ips[0]", "spec.externalIPs[0]", is not an IP address]
    - ["spec.external.ips[1]", "spec.externalIPs[1]", leading zero as octal]
    - ["spec.external.ips[2]", "spec.externalIPs[2]", in IPv6 form; write 198.51.100.9]
    - ["spec.external.ips[3]", "spec.externalIPs[3]", remove the prefix length]
    - ["spec.external.ips[4]", "spec.externalIPs[4]", one IPv4 and one IPv6 address]
    - ["spec.external.ips[5]", "spec.externalIPs[5]", is not an IP address]
- name: a spare address
  in: [v2, v1]
  spec: {external: {ips: [198.51.100.212, 198.51.100.213]}}
  warnings: [[spec.external.ips, spec.externalIPs, an address in use is retired for a spare one]]
- name: one address in two spellings
  spec: {external: {ips: ["2001:db8:1::d2", "2001:DB8:1:0:0:0:0:00D2"]}}
  errors: [["spec.external.ips[1]", "spec.externalIPs[1]", "2001:db8:1::d2 is listed twice"]]
- name: addresses that a pod cannot have
  spec: {external: {subnet: admission-v4, ips: [192.0.2.200, 192.0.2.1, 192.0.2.0, 192.0.2.127, "2001:db8:1::9"]}}
  errors:
    - ["spec.external.ips[0]", "spec.externalIPs[0]", is outside subnet admission-v4; choose an address in 192.0.2.0/25]
    - ["spec.external.ips[1]", "spec.externalIPs[1]", is the gateway address of subnet admission-v4]
    - ["spec.external.ips[2]", "spec.externalIPs[2]", is the network address]
    - ["spec.external.ips[3]", "spec.externalIPs[3]", is the broadcast address]
    - ["spec.external.ips[4]", "spec.externalIPs[4]", is outside subnet admission-v4]
- name: an address outside the subnet that is the default
  spec: {internal: {ips: [10.17.0.9]}}
  errors: [["spec.internal.ips[0]", "spec.internalIPs[0]", is outside subnet ovn-default]]
- name: addresses of both groups' gateways, on ours
  in: [v2, v1]
  spec: {replicas: 2, external: {subnet: admission-v4, ips: [192.0.2.100, 192.0.2.101]}}
  warnings:
    - ["spec.external.ips[0]", "spec.externalIPs[0]", 192.0.2.100 is also listed by gateway admission/ours; this gateway waits]
    - ["spec.external.ips[1]", "spec.externalIPs[1]", is also listed by kube-ovn's gateway admission/theirs]
- name: exceptions
  in: [v2, v1]
  spec: {sources: [{cidrs: [10.16.8.0/24], except: [{namespaceSelector: {matchLabels: {team: ops}}}]}]}
- name: exceptions that are empty, misspelt or untranslated
  in: [v2]
  spec:
    sources:
      - {cidrs: [10.16.8.0/24], except: [{}, {podSelector: {matchLabels: {"a b": c}}}]}
      - {cidrs: [10.16.7.0/24], snat: false, except: [{podSelector: {matchLabels: {a: b}}}]}
  errors:
    - ["spec.sources[0].except[0]", leaves out every pod]
    - ["spec.sources[0].except[1].podSelector.matchLabels", a b]
    - ["spec.sources[1].except", "cannot be set with snat: false"]
- name: addresses of both groups' gateways, on kube-ovn's
  in: [kube-ovn]
  spec: {external: {subnet: admission-v4, ips: [192.0.2.100, 192.0.2.101]}}
  errors: [["spec.externalIPs[1]", 192.0.2.101 is also listed by gateway admission/theirs]]
  warnings: [["spec.externalIPs[0]", is also listed by Postern's gateway admission/ours]]
- name: a pool of another subnet
  spec: {external: {ipPool: admission-pool}}
  errors: [[spec.external.ipPool, spec.externalIPPool, pool admission-pool belongs to subnet admission-v4]]
- name: a pool inside excludeIps
  spec: {external: {subnet: admission-v4, ipPool: admission-excluded}}
  errors: [[spec.external.ipPool, spec.externalIPPool, "pool admission-excluded has no IPv4 address outside the subnet's excludeIps"]]
  validOnceStored: true
- name: a pool of one family in a dual-stack subnet, whose provider another subnet has too
  spec: {external: {subnet: admission-dual, ipPool: admission-one-family}}
  errors: [[spec.external.ipPool, spec.externalIPPool, "pool admission-one-family has no IPv6 address that a pod of the subnet can have"]]
  warnings: [[spec.external.subnet, spec.externalSubnet, subnets admission-dual and admission-second have the same provider]]
  validOnceStored: true
- name: a pool with fewer usable addresses than replicas
  spec: {replicas: 2, external: {subnet: admission-v4, ipPool: admission-small}}
  warnings: [[spec.external.ipPool, spec.externalIPPool, "2 replicas need 2 IPv4 addresses, and pool admission-small has 1"]]

# Subnets and VPCs
- name: no external subnet
  spec: {external: null}
  errors: [[spec.external.subnet, spec.externalSubnet, is required]]
- name: a name that no object can have
  spec: {external: {subnet: External_1}}
  errors: [[spec.external.subnet, spec.externalSubnet, is not an object's name]]
- name: an external subnet of the pod network
  spec: {external: {subnet: admission-inner}}
  errors: [[spec.external.subnet, spec.externalSubnet, must name a NetworkAttachmentDefinition]]
- name: one subnet on both sides
  spec: {internal: {subnet: external}}
  errors: [[spec.external.subnet, spec.externalSubnet, is the internal subnet too]]
- name: subnets with no family in common
  spec:
    vpc: admission-vpc
    internal: {subnet: admission-inner}
    external: {subnet: admission-v6}
    sources: [{pods: {}}]
  errors: [[spec.external.subnet, spec.externalSubnet, share no address family]]
- name: an internal subnet of another VPC
  spec: {internal: {subnet: admission-inner}}
  errors: [[spec.internal.subnet, spec.internalSubnet, subnet admission-inner is in VPC admission-vpc]]
- name: a source subnet of another VPC
  spec: {sources: [{subnets: [admission-inner]}]}
  errors: [["spec.sources[0].subnets[0]", "spec.policies[0].subnets[0]", is in VPC admission-vpc]]
- name: a VLAN subnet with no router port, as the internal subnet and as a source
  spec:
    vpc: admission-vpc
    internal: {subnet: admission-vlan}
    sources: [{subnets: [admission-inner, admission-vlan], cidrs: [10.70.0.0/16, 10.70.1.128/25]}]
  errors:
    - [spec.internal.subnet, spec.internalSubnet, "subnet admission-vlan is on a VLAN and has no port on the VPC's router"]
    - ["spec.sources[0].subnets[1]", "spec.policies[0].subnets[1]", set logicalGateway or u2oInterconnection on it]
    - ["spec.sources[0].cidrs[1]", "spec.policies[0].ipBlocks[1]", "10.70.1.128/25 lies in subnet admission-vlan, which is on a VLAN"]
  validOnceStored: true
- name: a macvlan subnet, as the internal subnet and as a source
  spec: {internal: {subnet: admission-v4}, sources: [{subnets: [admission-v4], cidrs: [192.0.2.7]}]}
  errors:
    - [spec.internal.subnet, spec.internalSubnet, subnet admission-v4 is not an OVN network]
    - ["spec.sources[0].subnets[0]", "spec.policies[0].subnets[0]", subnet admission-v4 is not an OVN network]
    - ["spec.sources[0].cidrs[0]", "spec.policies[0].ipBlocks[0]", "192.0.2.7/32 lies in subnet admission-v4, which is not an OVN network"]
  validOnceStored: true
- name: Local outside the default VPC
  spec: {vpc: admission-vpc, internal: {subnet: admission-inner}, trafficPolicy: Local}
  errors: [[spec.trafficPolicy, Local works only in the default VPC]]

# Egress addresses
- name: one egress address of each family, for two replicas
  in: [v2, v1]
  spec: {replicas: 2, egressIPs: [198.51.100.210, "2001:DB8:1::D2"]}
- name: egress addresses that no host can have
  in: [v2]
  spec: {egressIPs: [198.51.10.9, 198.51.100.1, 198.51.100.210, 198.51.100.210]}
  errors:
    - ["spec.egressIPs[0]", is outside subnet external]
    - ["spec.egressIPs[1]", is the gateway address]
    - ["spec.egressIPs[3]", is listed twice]
- name: egress addresses that are none
  in: [v2]
  spec: {egressIPs: ["198.51.100.210,2001:db8:1::d2", 198.51.100.211/32]}
  errors: [["spec.egressIPs[0]", give each its own entry], ["spec.egressIPs[1]", remove the prefix length]]
- name: an egress address that is a pod's own too
  in: [v2, v1]
  spec: {external: {ips: [198.51.100.210]}, egressIPs: [198.51.100.210]}
  errors: [["spec.egressIPs[0]", "metadata.annotations[postern.dev/conversion]", is also in spec.external.ips]]
- name: a family of the sources without an egress address
  in: [v2]
  spec: {egressIPs: [198.51.100.210], sources: [{cidrs: [10.16.8.0/24, "fd00:10:16::800/120"]}]}
  warnings: [[spec.egressIPs, "has no IPv6 address, so the sources' IPv6 traffic is dropped"]]

# Sources and destinations
- name: no sources
  spec: {sources: null}
  errors: [[spec.sources, spec.policies, the gateway has no sources]]
- name: empty entries
  spec: {sources: [{}, {subnets: [], cidrs: []}]}
  errors:
    - ["spec.sources[0]", "spec.policies[0]", the entry is empty]
    - ["spec.sources[1]", "spec.policies[1]", the entry is empty]
- name: pods with CIDRs, and untranslated
  in: [v2]
  spec: {sources: [{pods: {podSelector: {matchLabels: {admission: other}}}, cidrs: [10.16.8.0/24], snat: false}]}
  errors: [["spec.sources[0]", split it into two entries], ["spec.sources[0].snat", pods are always translated]]
- name: malformed and ambiguous CIDRs, after a pods entry
  spec:
    sources:
      - pods: {podSelector: {matchLabels: {admission: other}}}
      - cidrs: [10.16.8.0/24, 10.16.8.0/33, 10.016.8.0/24, 10.16.8.0/024, 10.16.8/24]
  errors:
    - ["spec.sources[1].cidrs[1]", "spec.policies[0].ipBlocks[1]", the prefix length must be from 0 to 32]
    - ["spec.sources[1].cidrs[2]", "spec.policies[0].ipBlocks[2]", leading zero as octal]
    - ["spec.sources[1].cidrs[3]", "spec.policies[0].ipBlocks[3]", with no leading zero]
    - ["spec.sources[1].cidrs[4]", "spec.policies[0].ipBlocks[4]", is not a CIDR]
- name: label selectors that Kubernetes refuses
  spec:
    sources:
      - cidrs: [10.16.8.0/24]
      - pods:
          namespaceSelector: {matchLabels: {"a b": c, team: "-x"}}
          podSelector:
            matchLabels: {admission: other}
            matchExpressions: [{key: a, operator: Is}, {key: a, operator: In}, {key: a, operator: Exists, values: [b]}]
  errors:
    - ["spec.sources[1].pods.namespaceSelector.matchLabels", "spec.selectors[0].namespaceSelector.matchLabels", is not a label key]
    - ["spec.sources[1].pods.namespaceSelector.matchLabels[team]", "spec.selectors[0].namespaceSelector.matchLabels[team]", is not a label value]
    - ["spec.sources[1].pods.podSelector.matchExpressions[0].operator", "spec.selectors[0].podSelector.matchExpressions[0].operator", "must be one of In, NotIn"]
    - ["spec.sources[1].pods.podSelector.matchExpressions[1].values", "spec.selectors[0].podSelector.matchExpressions[1].values", needs at least one value]
    - ["spec.sources[1].pods.podSelector.matchExpressions[2].values", "spec.selectors[0].podSelector.matchExpressions[2].values", takes no values]
- name: an empty selector, on kube-ovn's
  in: [kube-ovn]
  v1: {policies: null, selectors: [{namespaceSelector: {}, podSelector: {matchLabels: {admission: other}}}]}
  errors: [["spec.selectors[0].namespaceSelector", kube-ovn takes no empty selector]]
- name: untranslated sources that both groups' gateways have in another VPC, on ours
  in: [v2, v1]
  spec: &untranslated
    vpc: admission-vpc
    internal: {subnet: admission-inner}
    external: {subnet: admission-v4}
    sources: [{cidrs: [10.16.202.0/25, 10.16.201.0/24, 10.16.200.0/24], snat: false}]
  errors: [["spec.sources[0].cidrs[0]", "spec.policies[0].ipBlocks[0]", "gateway admission/ours of VPC ovn-cluster also sends 10.16.202.0/25 untranslated"]]
  warnings: [["spec.sources[0].cidrs[1]", "spec.policies[0].ipBlocks[1]", "kube-ovn's gateway admission/theirs of VPC ovn-cluster also sends 10.16.201.0/24"]]
- name: untranslated sources that both groups' gateways have in another VPC, on kube-ovn's
  in: [kube-ovn]
  spec: *untranslated
  warnings:
    - ["spec.policies[0].ipBlocks[0]", "Postern's gateway admission/ours of VPC ovn-cluster also sends 10.16.202.0/25"]
    - ["spec.policies[0].ipBlocks[1]", "gateway admission/theirs of VPC ovn-cluster also sends 10.16.201.0/24"]
- name: a malformed destination
  in: [v2, v1]
  spec: {destinations: {include: [example.com]}}
  errors: [["spec.destinations.include[0]", "metadata.annotations[postern.dev/conversion]", is not an IP address]]
- name: no destination left
  in: [v2, v1]
  spec: {destinations: {include: [203.0.113.0/25], exclude: [203.0.113.0/24]}}
  errors: [[spec.destinations.exclude, "metadata.annotations[postern.dev/conversion]", leaves no destination]]

# The pods
- name: node selectors that Kubernetes refuses
  spec:
    workload:
      nodeSelector:
        - matchLabels: {kubernetes.io/hostname: node1}
        - matchExpressions: [{key: rack, operator: Gt, values: [two]}]
          matchFields: [{key: spec.name, operator: Exists}]
  errors:
    - ["spec.workload.nodeSelector[1].matchExpressions[0].values", "spec.nodeSelector[1].matchExpressions[0].values", exactly one whole number]
    - ["spec.workload.nodeSelector[1].matchFields[0].key", "spec.nodeSelector[1].matchFields[0].key", must be metadata.name]
    - ["spec.workload.nodeSelector[1].matchFields[0].operator", "spec.nodeSelector[1].matchFields[0].operator", must be In or NotIn]
    - ["spec.workload.nodeSelector[1].matchFields[0].values", "spec.nodeSelector[1].matchFields[0].values", exactly one node's name]
- name: invalid tolerations
  spec:
    workload:
      tolerations: [{value: b}, {key: a, operator: Exists, value: b}, {key: a, effect: Never}, {key: a, tolerationSeconds: 5}]
  errors:
    - ["spec.workload.tolerations[0].operator", "spec.tolerations[0].operator", must be Exists when the key is empty]
    - ["spec.workload.tolerations[1].value", "spec.tolerations[1].value", must be empty]
    - ["spec.workload.tolerations[2].effect", "spec.tolerations[2].effect", must be NoSchedule]
    - ["spec.workload.tolerations[3].effect", "spec.tolerations[3].effect", must be NoExecute when tolerationSeconds is set]
- name: invalid resources
  spec:
    workload:
      resources:
        requests: {cpu: 1100m, memory: 64MB, example.com/nic: 1}
        limits: {cpu: 1, ram: 1Gi}
        claims: [{name: a}]
  errors:
    - ["spec.workload.resources.requests[cpu]", "spec.resources.requests[cpu]", is more than the limit]
    - ["spec.workload.resources.requests[example.com/nic]", "spec.resources.requests[example.com/nic]", needs a limit of the same amount]
    - ["spec.workload.resources.requests[memory]", "spec.resources.requests[memory]", is not a quantity]
    - [spec.workload.resources.limits, spec.resources.limits, is not a resource]
    - [spec.workload.resources.claims, spec.resources.claims, has no resource claims]
- name: invalid bandwidth
  spec: {workload: {bandwidth: {ingress: -1, egress: 10Mbps}}}
  errors:
    - [spec.workload.bandwidth.ingress, spec.bandwidth.ingress, is not a rate]
    - [spec.workload.bandwidth.egress, spec.bandwidth.egress, is not a rate]
- name: an invalid prefix
  spec: {workload: {prefix: Edge_}}
  errors: [[spec.workload.prefix, spec.prefix, cannot begin a Deployment's name]]
- name: BFD timers out of range
  spec: {bfd: {enabled: true, minRX: 0, minTX: 3600001, multiplier: 256}}
  errors:
    - [spec.bfd.minRX, "must be from 1 to 3600000, not 0"]
    - [spec.bfd.minTX, "must be from 1 to 3600000, not 3600001"]
    - [spec.bfd.multiplier, "must be from 1 to 255, not 256"]

# Form
- name: what the schema would refuse, listed with the rest
  spec: {replicas: two, trafficPolicy: local, external: {ips: [7, 10.0.0.9]}}
  errors:
    - [spec.replicas, must be a whole number]
    - [spec.trafficPolicy, "must be one of Cluster, Local"]
    - ["spec.external.ips[0]", "spec.externalIPs[0]", "must be a string, not 7"]
    - ["spec.external.ips[1]", "spec.externalIPs[1]", is outside subnet external]
- name: kube-ovn's feature that Postern lacks
  in: [v1]
  v1: {evpnConf: b}
  errors: [[spec.evpnConf, does not support evpnConf]]
- name: kube-ovn's observability
  in: [v1]
  v1: {observability: {interfaceMetrics: {enabled: true}, conntrack: {log: {enabled: true, rateLimit: {burst: 5}}}}}
  warnings: [[spec.observability.conntrack.log.rateLimit, "has no effect: every connection gets one record"]]
- name: a probe of a pod
  in: [v2]
  spec: {probe: {tcp: "10.16.0.36:80"}}
  warnings: [[spec.probe.tcp, is in a subnet of the gateway's VPC]]
- name: a probe of a name
  in: [v2]
  spec: {probe: {tcp: "bank.example:443", periodSeconds: 0}}
  errors:
    - [spec.probe.tcp, must be an address and a port]
    - [spec.probe.periodSeconds, must be from 1 to 3600]
- name: a probe beside the destinations
  in: [v2]
  spec: {probe: {tcp: "203.0.113.7:443"}, destinations: {exclude: [203.0.113.0/24]}}
  errors: [[spec.probe.tcp, is not among the gateway's destinations]]
- name: a probe of the pod itself
  in: [v2]
  spec: {probe: {tcp: "127.0.0.1:9447"}}
  errors: [[spec.probe.tcp, is not the address of a host outside]]
- name: EVPN and an image on kube-ovn's
  in: [kube-ovn]
  v1: {evpnConf: b, image: example.com/kube-ovn:1}

# Ports, names and BGP
- name: names in any case, with ports
  in: [v2]
  spec:
    destinations:
      names: [API.bank.example., "*.pay.example"]
      ports: [{port: 443}, {protocol: UDP, port: 5000, endPort: 5010}]
      otherwise: Drop
- name: ports out of range, or backwards
  in: [v2]
  spec: {destinations: {ports: [{port: 0}, {port: 443, endPort: 80}]}}
  errors:
    - ["spec.destinations.ports[0].port", "must be from 1 to 65535, not 0"]
    - ["spec.destinations.ports[1].endPort", "must be from 443 to 65535, not 80"]
- name: names that leave the rest alone
  in: [v2]
  spec: {destinations: {names: [api.bank.example]}}
  errors: [[spec.destinations.otherwise, must be Drop with names]]
- name: a drop that is bypassed
  in: [v2]
  spec: {destinations: {include: [203.0.113.7], otherwise: Drop}, whenUnavailable: Bypass}
  errors: [[spec.whenUnavailable, would let out what destinations.otherwise drops]]
- name: an announced address outside the external subnet
  in: [v2]
  spec:
    egressIPs: [100.127.0.10, "2001:db8:5::10"]
    bgp: {localASN: 4200000000, peers: [{address: 198.51.100.1, asn: 65000}, {address: "2001:db8:1::1", asn: 65000}]}
- name: an address that no peer would learn
  in: [v2]
  spec: {egressIPs: [100.127.0.10, "2001:db8:5::10"], bgp: {localASN: 1, peers: [{address: 198.51.100.1, asn: 2}]}}
  errors: [[spec.bgp.peers, "no peer would learn 2001:db8:5::10"]]

# Warnings
- name: objects that do not exist yet
  spec:
    vpc: admission-absent
    internal: {subnet: absent-1}
    external: {subnet: absent-2, ipPool: absent-3}
    sources: [{subnets: [absent-4]}]
  warnings:
    - [spec.vpc, Vpc admission-absent does not exist yet]
    - [spec.internal.subnet, spec.internalSubnet, Subnet absent-1 does not exist yet]
    - [spec.external.subnet, spec.externalSubnet, Subnet absent-2 does not exist yet]
    - [spec.external.ipPool, spec.externalIPPool, IPPool absent-3 does not exist yet]
    - ["spec.sources[0].subnets[0]", "spec.policies[0].subnets[0]", Subnet absent-4 does not exist yet]
- name: an attachment that does not exist yet
  spec: {external: {subnet: admission-unattached}}
  warnings: [[spec.external.subnet, spec.externalSubnet, NetworkAttachmentDefinition admission/absent does not exist yet]]
- name: BFD with no BFD port
  spec: {vpc: admission-vpc, internal: {subnet: admission-inner}, bfd: {enabled: true}}
  warnings: [[spec.bfd.enabled, VPC admission-vpc has no BFD port yet]]
- name: a private subnet, as the internal subnet and as a source
  spec: {vpc: admission-vpc, internal: {subnet: admission-private}, sources: [{subnets: [admission-private]}]}
  warnings:
    - [spec.internal.subnet, spec.internalSubnet, subnet admission-private is private]
    - ["spec.sources[0].subnets[0]", "spec.policies[0].subnets[0]", add the destinations to its allowSubnets]
- name: a private subnet that allows every destination
  in: [v2, v1]
  spec:
    vpc: admission-vpc
    internal: {subnet: admission-private}
    sources: [{subnets: [admission-private]}]
    destinations: {include: [203.0.113.0/25]}
- name: ECMP over two replicas with IPv6
  in: [v2, v1]
  spec: &ecmp {replicas: 2, balancing: ECMP, sources: [{cidrs: ["fd00:10:16::100/120"]}]}
  warnings: [[spec.balancing, "metadata.annotations[postern.dev/conversion]", "so all IPv6 uses one replica; use PerSource"]]
- name: the same on kube-ovn's, which has no other choice
  in: [kube-ovn]
  spec: *ecmp
- name: host bits
  spec: {sources: [{cidrs: [10.16.8.7/24]}]}
  warnings: [["spec.sources[0].cidrs[0]", "spec.policies[0].ipBlocks[0]", is taken as 10.16.8.0/24]]
- name: a family that cannot be carried
  spec: {external: {subnet: admission-v4}, sources: [{cidrs: [10.16.8.0/24, "fd00:10:16::100/120"]}]}
  warnings: [["spec.sources[0].cidrs[1]", "spec.policies[0].ipBlocks[1]", the external subnet admission-v4 has no IPv6]]
- name: a family of selected pods that cannot be carried
  spec:
    external: {subnet: admission-v4}
    sources: [{pods: {namespaceSelector: {matchLabels: {team: nobody}}, podSelector: {matchLabels: {app: none}}}}]
  warnings: [["spec.sources[0].pods", "spec.selectors[0]", the external subnet admission-v4 has no IPv6]]
- name: more replicas than nodes
  spec: {replicas: 2, workload: {nodeSelector: [{matchLabels: {kubernetes.io/hostname: node1}}]}}
  warnings: [[spec.replicas, "2 replicas need a node each, and only 1 node can hold one"]]
- name: replicas that may share a node
  spec: {replicas: 10, workload: {podAntiAffinity: Preferred}}
- name: overlaps with both groups' gateways, on ours
  in: [v2, v1]
  spec: {sources: [{cidrs: [10.16.8.0/24, 10.16.200.128/25, 10.16.201.9]}]}
  warnings:
    - ["spec.sources[0].cidrs[1]", "spec.policies[0].ipBlocks[1]", "overlaps gateway admission/ours in 10.16.200.128/25; that gateway wins, because it is older"]
    - ["spec.sources[0].cidrs[2]", "spec.policies[0].ipBlocks[2]", overlaps kube-ovn's gateway admission/theirs in 10.16.201.9/32; that gateway wins]
- name: overlaps with both groups' gateways, on kube-ovn's
  in: [kube-ovn]
  spec: {sources: [{cidrs: [10.16.200.0/23]}]}
  warnings:
    - ["spec.policies[0].ipBlocks[0]", overlaps Postern's gateway admission/ours in 10.16.200.0/24; this gateway wins]
    - ["spec.policies[0].ipBlocks[0]", overlaps gateway admission/theirs in 10.16.201.0/24; kube-ovn does not define which one wins]
- name: overlapping selectors, with precedence
  in: [v2, v1]
  spec: {precedence: 1, sources: [{pods: {podSelector: {matchLabels: {admission: ours, tier: web}}}}]}
  warnings: [["spec.sources[0].pods", "spec.selectors[0]", "this gateway wins, because its precedence is higher"]]
- name: an image
  in: [v2, v1]
  spec: {workload: {image: example.com/kube-ovn:1}}
  warnings: [[spec.workload.image, spec.image, must hold `postern agent`]]
- name: a Pod Security level, where the pods run elsewhere
  in: [v2, v1]
  namespace: admission-baseline
- name: a NetworkPolicy, where the pods run elsewhere
  in: [v2, v1]
  namespace: admission-closed
- name: a Pod Security level
  in: [kube-ovn]
  namespace: admission-baseline
  warnings: [[metadata.namespace, enforces the Pod Security level baseline]]
- name: a NetworkPolicy
  in: [kube-ovn]
  namespace: admission-closed
  warnings: [[metadata.namespace, NetworkPolicy admission-closed/deny-all restricts the egress]]

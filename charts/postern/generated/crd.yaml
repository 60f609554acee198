# Generated from src/manifests. To rewrite: UPDATE_GENERATED=1 cargo test --test generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: vpcegressgateways.postern.dev
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: postern
          namespace: postern-system
          path: /convert
          port: 443
      conversionReviewVersions:
      - v1
  group: postern.dev
  names:
    kind: VpcEgressGateway
    listKind: VpcEgressGatewayList
    plural: vpcegressgateways
    shortNames:
    - pveg
    singular: vpcegressgateway
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.vpc
      name: VPC
      type: string
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.columns.egress
      name: Egress IPs
      type: string
    - jsonPath: .status.columns.external
      name: External IPs
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.phase
      name: Phase
      priority: 1
      type: string
    - jsonPath: .spec.bfd.enabled
      name: BFD
      priority: 1
      type: boolean
    - jsonPath: .status.selectedPods
      name: Pods
      priority: 1
      type: integer
    - jsonPath: .spec.external.subnet
      name: External Subnet
      priority: 1
      type: string
    - jsonPath: .status.columns.internal
      name: Internal IPs
      priority: 1
      type: string
    - jsonPath: .status.columns.nodes
      name: Nodes
      priority: 1
      type: string
    name: v2
    schema:
      openAPIV3Schema:
        description: Sends chosen pods' traffic out of the cluster through pods with known addresses.
        properties:
          spec:
            description: Which traffic the gateway takes, and where it leaves.
            properties:
              balancing:
                default: PerSource
                description: >-
                  PerSource gives each source one replica, so losing a replica breaks only its
                  own connections. ECMP lets OVN spread connections, and moves some of them whenever
                  the replicas change. It has no effect with egressIPs.
                enum:
                - PerSource
                - ECMP
                type: string
              bfd:
                default: {}
                description: Lets OVN itself notice a dead replica and stop using it.
                properties:
                  enabled:
                    description: >-
                      Whether to use BFD. Left out, it is used where the VPC has a BFD port. With
                      true, the gateway is not Ready without one.
                    type: boolean
                  minRX:
                    default: 1000
                    description: The shortest interval at which a gateway pod accepts packets, in milliseconds.
                    format: int32
                    maximum: 3600000.0
                    minimum: 1.0
                    type: integer
                  minTX:
                    default: 1000
                    description: The shortest interval at which a gateway pod sends packets, in milliseconds.
                    format: int32
                    maximum: 3600000.0
                    minimum: 1.0
                    type: integer
                  multiplier:
                    default: 3
                    description: How many packets in a row are missed before failover.
                    format: int32
                    maximum: 255.0
                    minimum: 1.0
                    type: integer
                type: object
              bgp:
                description: "Routers that learn egressIPs from their holder, and sources with snat: false from every replica. No route is taken from them."
                properties:
                  holdTimeSeconds:
                    default: 9
                    description: The silence after which a session ends.
                    format: int32
                    maximum: 65535.0
                    minimum: 3.0
                    type: integer
                  localASN:
                    description: The replicas' autonomous system.
                    format: int64
                    maximum: 4294967294.0
                    minimum: 1.0
                    type: integer
                  peers:
                    description: Every replica connects to each of them.
                    items:
                      properties:
                        address:
                          description: Its address. A session carries the routes of that family.
                          maxLength: 100
                          type: string
                        asn:
                          description: Its autonomous system.
                          format: int64
                          maximum: 4294967294.0
                          minimum: 1.0
                          type: integer
                        passwordSecretRef:
                          description: The password for TCP MD5.
                          properties:
                            key:
                              default: password
                              description: The key that has the password.
                              maxLength: 253
                              type: string
                            name:
                              description: A Secret in the namespace of the gateway pods, which is Postern's.
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - address
                      - asn
                      type: object
                    maxItems: 8
                    minItems: 1
                    type: array
                required:
                - localASN
                - peers
                type: object
              bgpConf:
                description: A kube-ovn BgpConf that names the BGP peers, in place of v2's bgp.
                maxLength: 253
                type: string
              destinations:
                description: Which destinations it serves. Cluster traffic is never taken.
                properties:
                  exclude:
                    description: Networks or addresses to leave out of include and names.
                    items:
                      pattern: ^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$
                      type: string
                    maxItems: 1000
                    type: array
                  include:
                    description: Networks or addresses. If this and names are empty, everything.
                    items:
                      pattern: ^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$
                      type: string
                    maxItems: 1000
                    type: array
                  names:
                    description: "Host names, as api.bank.example, or *.pay.example for every name below one. An address is let through once a source's lookup of one has led to it. Needs otherwise: Drop."
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 128
                    type: array
                  otherwise:
                    description: >-
                      What happens to the sources' other traffic to the outside. Bypass, the default,
                      leaves it to the next gateway, or the usual way out. Drop drops it, and flow
                      logs record that.
                    enum:
                    - Bypass
                    - Drop
                    type: string
                  ports:
                    description: The ports of include and names. If empty, every port and protocol.
                    items:
                      properties:
                        endPort:
                          description: The last port of a range.
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        port:
                          description: The port, or the first of a range.
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        protocol:
                          default: TCP
                          description: The transport protocol.
                          enum:
                          - TCP
                          - UDP
                          - SCTP
                          type: string
                      required:
                      - port
                      type: object
                    maxItems: 64
                    type: array
                  resolvers:
                    description: >-
                      The name servers that the sources ask, and whose answers count for names.
                      Defaults to the addresses of the Service kube-system/kube-dns, in the default VPC.
                    items:
                      maxLength: 100
                      type: string
                    maxItems: 4
                    type: array
                type: object
              egressIPs:
                description: >-
                  Addresses that belong to the gateway, and that sources leave with in place of a
                  replica's own. They are in the external subnet, unless BGP announces them. One
                  replica holds them, and the others keep a copy of its connections, so that these
                  outlive it. A family that has no address here is not carried.
                items:
                  maxLength: 100
                  type: string
                maxItems: 32
                type: array
              external:
                description: The gateway pods' side that faces out.
                properties:
                  ipPool:
                    description: A kube-ovn IPPool of the external subnet to take addresses from.
                    maxLength: 253
                    type: string
                  ips:
                    description: >-
                      Static addresses in the external subnet, at least one for each replica in each
                      family used. An entry is one address, or an IPv4 and an IPv6 address joined by a
                      comma. Cannot be set with ipPool.
                    items:
                      maxLength: 100
                      type: string
                    maxItems: 256
                    type: array
                  subnet:
                    description: >-
                      The kube-ovn Subnet through which traffic leaves. Its provider must name a
                      NetworkAttachmentDefinition, as <name>.<namespace> with an optional .ovn.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - subnet
                type: object
              flowLogs:
                description: A record of each translated connection, which names its pod.
                properties:
                  enabled:
                    default: false
                    description: Whether to record connections.
                    type: boolean
                type: object
              internal:
                default: {}
                description: The gateway pods' side in the VPC.
                properties:
                  ipPool:
                    description: A kube-ovn IPPool of the internal subnet to take addresses from.
                    maxLength: 253
                    type: string
                  ips:
                    description: >-
                      Static addresses in the internal subnet, at least one for each replica in each
                      family used. An entry is one address, or an IPv4 and an IPv6 address joined by a
                      comma. Cannot be set with ipPool.
                    items:
                      maxLength: 100
                      type: string
                    maxItems: 256
                    type: array
                  subnet:
                    description: The VPC's Subnet that holds the gateway pods. Defaults to its default subnet.
                    maxLength: 253
                    type: string
                type: object
              precedence:
                default: 0
                description: >-
                  Where gateways overlap, the higher wins. A tie goes to one that reaches beyond
                  its own namespace, then to the older, then by name.
                format: int32
                type: integer
              probe:
                description: >-
                  A connection with which replicas test the way out and back, from the addresses
                  that sources leave with. A replica that alone fails it gives way to the others.
                properties:
                  periodSeconds:
                    default: 5
                    description: The time between attempts. Three in a row must fail.
                    format: int32
                    maximum: 3600.0
                    minimum: 1.0
                    type: integer
                  tcp:
                    description: >-
                      An address and port among the destinations, as 203.0.113.7:443 or
                      [2001:db8::7]:443.
                    maxLength: 100
                    type: string
                required:
                - tcp
                type: object
              replicas:
                default: 1
                description: The number of gateway pods.
                format: int32
                maximum: 10.0
                minimum: 0.0
                type: integer
              sources:
                description: Whose traffic the gateway takes.
                items:
                  properties:
                    cidrs:
                      description: Source networks or single addresses.
                      items:
                        pattern: ^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$
                        type: string
                      maxItems: 20000
                      type: array
                    except:
                      description: >-
                        Pods that this entry leaves out. With it, subnets and cidrs stand for the pods
                        that have an address there.
                      items:
                        properties:
                          namespaceSelector:
                            description: The pods' namespaces. If omitted, every namespace.
                            properties:
                              matchExpressions:
                                description: Requirements that must all hold.
                                items:
                                  properties:
                                    key:
                                      description: The name to look up.
                                      type: string
                                    operator:
                                      description: In, NotIn, Exists or DoesNotExist.
                                      type: string
                                    values:
                                      description: The values to compare with. Empty for Exists and DoesNotExist.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: Labels that must all be present.
                                type: object
                            type: object
                            x-kubernetes-map-type: atomic
                          podSelector:
                            description: The pods within those namespaces. If omitted, every pod.
                            properties:
                              matchExpressions:
                                description: Requirements that must all hold.
                                items:
                                  properties:
                                    key:
                                      description: The name to look up.
                                      type: string
                                    operator:
                                      description: In, NotIn, Exists or DoesNotExist.
                                      type: string
                                    values:
                                      description: The values to compare with. Empty for Exists and DoesNotExist.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: Labels that must all be present.
                                type: object
                            type: object
                            x-kubernetes-map-type: atomic
                        type: object
                      maxItems: 16
                      type: array
                    pods:
                      description: Pods, chosen by label. Cannot be set with subnets or cidrs.
                      properties:
                        namespaceSelector:
                          description: The pods' namespaces. If omitted, the gateway's own; {} is every namespace.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The name to look up.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    description: The values to compare with. Empty for Exists and DoesNotExist.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        podSelector:
                          description: The pods within those namespaces. If omitted, every pod.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The name to look up.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    description: The values to compare with. Empty for Exists and DoesNotExist.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                      type: object
                    snat:
                      default: true
                      description: >-
                        Whether these sources leave with the gateway's address. With false they keep
                        their own, and false wins where entries overlap. Always true for pods.
                      type: boolean
                    subnets:
                      description: Subnets of the VPC, taken whole.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      maxItems: 20000
                      type: array
                  type: object
                maxItems: 1000
                minItems: 1
                type: array
              trafficPolicy:
                default: Cluster
                description: >-
                  Cluster uses any replica. Local prefers one on the pod's own node, and needs
                  the default VPC.
                enum:
                - Cluster
                - Local
                type: string
              vpc:
                description: >-
                  The kube-ovn Vpc whose traffic is taken. Defaults to the cluster's own.
                  Immutable.
                maxLength: 253
                type: string
              whenUnavailable:
                default: DropFromCreation
                description: >-
                  What happens to traffic while no replica serves. DropFromCreation drops it, but
                  leaves it to any other gateway until a replica has served. Drop drops it only
                  once one has. Bypass leaves it to the next gateway, or the usual way out.
                enum:
                - DropFromCreation
                - Drop
                - Bypass
                type: string
              workload:
                default: {}
                description: The gateway pods.
                properties:
                  bandwidth:
                    description: Limits the traffic of each replica.
                    properties:
                      egress:
                        description: >-
                          Traffic that leaves the cluster. A number of Mbit/s, or bit/s with the suffix
                          M, Mi, G or Gi. 0 is no limit.
                        pattern: ^([0-9]+|([0-9]+(\.[0-9]+)?|\.[0-9]+)(M|Mi|G|Gi))$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 0 to 2147483647
                          rule: type(self) != int || self >= 0 && self <= 2147483647
                      ingress:
                        description: >-
                          Traffic that comes in from outside. A number of Mbit/s, or bit/s with the
                          suffix M, Mi, G or Gi. 0 is no limit.
                        pattern: ^([0-9]+|([0-9]+(\.[0-9]+)?|\.[0-9]+)(M|Mi|G|Gi))$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 0 to 2147483647
                          rule: type(self) != int || self >= 0 && self <= 2147483647
                    type: object
                  image:
                    description: An image that holds `postern agent`. Defaults to the one that the chart sets.
                    type: string
                  nodeSelector:
                    description: Where the pods may run. A node must match one entry.
                    items:
                      properties:
                        matchExpressions:
                          description: Requirements on the node's labels.
                          items:
                            properties:
                              key:
                                description: The name to look up.
                                type: string
                              operator:
                                description: In, NotIn, Exists, DoesNotExist, Gt or Lt.
                                type: string
                              values:
                                description: The values to compare with. Empty for Exists and DoesNotExist.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchFields:
                          description: Requirements on the node's metadata.name.
                          items:
                            properties:
                              key:
                                description: The name to look up.
                                type: string
                              operator:
                                description: In or NotIn.
                                type: string
                              values:
                                description: The values to compare with. Empty for Exists and DoesNotExist.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that the node must have.
                          type: object
                      type: object
                    type: array
                  podAntiAffinity:
                    default: Required
                    description: >-
                      Required gives each replica a node of its own. Preferred lets them share when
                      nodes are short.
                    enum:
                    - Required
                    - Preferred
                    type: string
                  prefix:
                    description: Put before the name of the Deployment. Immutable.
                    maxLength: 253
                    pattern: ^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*[-.]?$
                    type: string
                  resources:
                    description: Replaces the default requests and limits of the gateway container.
                    properties:
                      claims:
                        description: Refused, because a gateway pod has no resource claims.
                        items:
                          properties:
                            name:
                              description: The claim's name.
                              type: string
                            request:
                              description: A request within the claim.
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 0
                        type: array
                      limits:
                        additionalProperties:
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: The most that the container may use, by resource name.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: What the container is guaranteed, by resource name.
                        type: object
                    type: object
                  tolerations:
                    description: The taints that the pods tolerate.
                    items:
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute. Empty for all three.
                          type: string
                        key:
                          description: The taint's key. Empty, with the operator Exists, for every taint.
                          type: string
                        operator:
                          description: Equal, the default, or Exists.
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a NoExecute taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value, for Equal.
                          type: string
                      type: object
                    type: array
                type: object
            required:
            - external
            - sources
            type: object
            x-kubernetes-validations:
            - fieldPath: .vpc
              messageExpression: "'cannot change from \"' + (has(oldSelf.vpc) ? oldSelf.vpc : '') + '\" to \"' + (has(self.vpc) ? self.vpc : '') + '\"; create a new gateway instead'"
              reason: FieldValueForbidden
              rule: "!has(oldSelf.vpc) || oldSelf.vpc == '' || (has(oldSelf.vpc) ? oldSelf.vpc : '') == (has(self.vpc) ? self.vpc : '')"
            - fieldPath: .workload.prefix
              messageExpression: "'cannot change from \"' + (has(oldSelf.workload.prefix) ? oldSelf.workload.prefix : '') + '\" to \"' + (has(self.workload.prefix) ? self.workload.prefix : '') + '\"; create a new gateway instead'"
              reason: FieldValueForbidden
              rule: "false || (has(oldSelf.workload.prefix) ? oldSelf.workload.prefix : '') == (has(self.workload.prefix) ? self.workload.prefix : '')"
          status:
            description: What Postern last observed.
            properties:
              columns:
                description: >-
                  Lists of the status, joined by commas for `kubectl get`, which would print them
                  as JSON.
                properties:
                  egress:
                    description: From `egressIPs`.
                    type: string
                  external:
                    description: From `externalIPs`.
                    type: string
                  internal:
                    description: From `internalIPs`.
                    type: string
                  nodes:
                    description: From `workload.nodes`.
                    type: string
                type: object
              conditions:
                description: Why the gateway is, or is not, validated and ready.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      type: string
                    lastUpdateTime:
                      description: When any part of it last changed.
                      type: string
                    message:
                      description: The cause and the fix, for people.
                      type: string
                    observedGeneration:
                      description: The generation that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, in one word for programs.
                      type: string
                    status:
                      description: "`True`, `False` or `Unknown`."
                      type: string
                    type:
                      description: What the condition is about, such as `Validated` or `Ready`.
                      type: string
                  type: object
                type: array
              egressIPs:
                description: Those of `spec.egressIPs` that a replica holds.
                items:
                  type: string
                type: array
              externalIPs:
                description: The external addresses of each pod that carries traffic, joined by a comma.
                items:
                  type: string
                type: array
              internalIPs:
                description: The internal addresses of each pod that carries traffic, joined by a comma.
                items:
                  type: string
                type: array
              labelSelector:
                description: Selects the gateway pods in `workload.namespace`, for the scale subresource.
                type: string
              lastApplied:
                description: >-
                  What Postern last wrote for the gateway, kept so that a restart loses nothing.
                  Its form may change.
                properties:
                  approval:
                    description: The rights with which the last valid spec was written.
                    enum:
                    - Tenant
                    - Subnets
                    - Inherited
                    - Administrator
                    type: string
                  band:
                    description: The band of OVN priorities that the gateway's policies are in. 0 is the highest.
                    format: int32
                    type: integer
                  budgetGeneration:
                    description: The same for the PodDisruptionBudget.
                    format: int64
                    type: integer
                  deploymentGeneration:
                    description: >-
                      The generation that the last apply left the Deployment at. Any other means that
                      someone has edited it.
                    format: int64
                    type: integer
                  latestApproval:
                    description: The rights with which that one was written.
                    enum:
                    - Tenant
                    - Subnets
                    - Inherited
                    - Administrator
                    type: string
                  latestHash:
                    description: A hash of the latest spec, valid or not.
                    type: string
                  latestTime:
                    description: >-
                      When Postern first saw that one. It deletes a later pod that takes one of its
                      addresses.
                    type: string
                  spec:
                    description: >-
                      The last valid spec as JSON, which is followed while the gateway is invalid.
                      Empty if it is very large.
                    type: string
                  specHash:
                    description: The hash of that spec.
                    type: string
                type: object
              members:
                description: One entry for each gateway pod.
                items:
                  properties:
                    bfd:
                      description: "`Starting` carries traffic though its session has yet to come up: it did before BFD was turned on, or is the only replica."
                      enum:
                      - Disabled
                      - Starting
                      - Up
                      - Down
                      type: string
                    bgp:
                      description: Its session with each BGP peer.
                      items:
                        properties:
                          message:
                            description: Why it is down.
                            type: string
                          peer:
                            description: The peer's address.
                            type: string
                          state:
                            description: "`Established` or `Down`."
                            type: string
                        type: object
                      type: array
                    egressIPs:
                      description: The gateway's egress addresses, if it is the one that holds them.
                      items:
                        type: string
                      type: array
                    externalIPs:
                      description: Its addresses in the external subnet.
                      items:
                        type: string
                      type: array
                    internalIPs:
                      description: Its addresses in the internal subnet.
                      items:
                        type: string
                      type: array
                    namespace:
                      description: Its namespace.
                      type: string
                    node:
                      description: The node that it runs on.
                      type: string
                    pod:
                      description: The pod's name.
                      type: string
                    serving:
                      description: Whether OVN sends it traffic.
                      type: boolean
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: How far reconciliation has come.
                enum:
                - Pending
                - Processing
                - Completed
                type: string
              ready:
                description: True when the rows are committed in OVN and every replica carries traffic.
                type: boolean
              replicas:
                description: The number of gateway pods, for the scale subresource.
                format: int32
                type: integer
              selectedPods:
                description: The number of pods that `pods` sources select.
                format: int64
                type: integer
              served:
                description: >-
                  True once a replica has carried traffic. From then on the gateway's drop
                  outranks the gateways that lose to it.
                type: boolean
              workload:
                description: The Deployment that runs the gateway.
                properties:
                  apiVersion:
                    description: Its API version.
                    type: string
                  kind:
                    description: Its kind.
                    type: string
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace, which is Postern's once the gateway's pods have moved there.
                    type: string
                  nodes:
                    description: The nodes that run its pods.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.vpc
      name: VPC
      type: string
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.columns.egress
      name: Egress IPs
      type: string
    - jsonPath: .status.columns.external
      name: External IPs
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.phase
      name: Phase
      priority: 1
      type: string
    - jsonPath: .spec.bfd.enabled
      name: BFD
      priority: 1
      type: boolean
    - jsonPath: .status.selectedPods
      name: Pods
      priority: 1
      type: integer
    - jsonPath: .spec.externalSubnet
      name: External Subnet
      priority: 1
      type: string
    - jsonPath: .status.columns.internal
      name: Internal IPs
      priority: 1
      type: string
    - jsonPath: .status.columns.nodes
      name: Nodes
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Sends chosen pods' traffic out of the cluster through pods with known addresses.
        properties:
          spec:
            description: Which traffic the gateway takes, and where it leaves.
            properties:
              bandwidth:
                description: Limits the traffic of each replica.
                properties:
                  egress:
                    description: >-
                      Traffic that leaves the cluster. A number of Mbit/s, or bit/s with the suffix
                      M, Mi, G or Gi. 0 is no limit.
                    pattern: ^([0-9]+|([0-9]+(\.[0-9]+)?|\.[0-9]+)(M|Mi|G|Gi))$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be from 0 to 2147483647
                      rule: type(self) != int || self >= 0 && self <= 2147483647
                  ingress:
                    description: >-
                      Traffic that comes in from outside. A number of Mbit/s, or bit/s with the
                      suffix M, Mi, G or Gi. 0 is no limit.
                    pattern: ^([0-9]+|([0-9]+(\.[0-9]+)?|\.[0-9]+)(M|Mi|G|Gi))$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be from 0 to 2147483647
                      rule: type(self) != int || self >= 0 && self <= 2147483647
                type: object
              bfd:
                default: {}
                description: Lets OVN itself notice a dead replica and stop using it.
                properties:
                  enabled:
                    description: >-
                      Whether to use BFD. Left out, it is used where the VPC has a BFD port. With
                      true, the gateway is not Ready without one.
                    type: boolean
                  minRX:
                    default: 1000
                    description: The shortest interval at which a gateway pod accepts packets, in milliseconds.
                    format: int32
                    maximum: 3600000.0
                    minimum: 1.0
                    type: integer
                  minTX:
                    default: 1000
                    description: The shortest interval at which a gateway pod sends packets, in milliseconds.
                    format: int32
                    maximum: 3600000.0
                    minimum: 1.0
                    type: integer
                  multiplier:
                    default: 3
                    description: How many packets in a row are missed before failover.
                    format: int32
                    maximum: 255.0
                    minimum: 1.0
                    type: integer
                type: object
              bgpConf:
                description: A kube-ovn BgpConf that names the BGP peers, in place of v2's bgp.
                maxLength: 253
                type: string
              evpnConf:
                description: A field of kube-ovn's that Postern does not support. Setting it is refused.
                type: string
              externalIPPool:
                description: A kube-ovn IPPool of the external subnet to take addresses from.
                maxLength: 253
                type: string
              externalIPs:
                description: >-
                  Static addresses in the external subnet, at least one for each replica in each
                  family used. An entry is one address, or an IPv4 and an IPv6 address joined by a
                  comma. Cannot be set with externalIPPool.
                items:
                  maxLength: 100
                  type: string
                maxItems: 256
                type: array
              externalSubnet:
                description: >-
                  The kube-ovn Subnet through which traffic leaves. Its provider must name a
                  NetworkAttachmentDefinition, as <name>.<namespace> with an optional .ovn.
                maxLength: 253
                minLength: 1
                type: string
              image:
                description: An image that holds `postern agent`. Defaults to the one that the chart sets.
                type: string
              internalIPPool:
                description: A kube-ovn IPPool of the internal subnet to take addresses from.
                maxLength: 253
                type: string
              internalIPs:
                description: >-
                  Static addresses in the internal subnet, at least one for each replica in each
                  family used. An entry is one address, or an IPv4 and an IPv6 address joined by a
                  comma. Cannot be set with internalIPPool.
                items:
                  maxLength: 100
                  type: string
                maxItems: 256
                type: array
              internalSubnet:
                description: The VPC's Subnet that holds the gateway pods. Defaults to its default subnet.
                maxLength: 253
                type: string
              nodeSelector:
                description: Where the pods may run. A node must match one entry.
                items:
                  properties:
                    matchExpressions:
                      description: Requirements on the node's labels.
                      items:
                        properties:
                          key:
                            description: The name to look up.
                            type: string
                          operator:
                            description: In, NotIn, Exists, DoesNotExist, Gt or Lt.
                            type: string
                          values:
                            description: The values to compare with. Empty for Exists and DoesNotExist.
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchFields:
                      description: Requirements on the node's metadata.name.
                      items:
                        properties:
                          key:
                            description: The name to look up.
                            type: string
                          operator:
                            description: In or NotIn.
                            type: string
                          values:
                            description: The values to compare with. Empty for Exists and DoesNotExist.
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that the node must have.
                      type: object
                  type: object
                type: array
              observability:
                description: kube-ovn's field. What is not listed here is kept, and has no effect.
                properties:
                  conntrack:
                    description: Connections.
                    properties:
                      log:
                        description: Flow logs.
                        properties:
                          enabled:
                            description: Whether to record connections, as v2's flowLogs.enabled.
                            type: boolean
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              podAntiAffinity:
                default: Required
                description: >-
                  Required gives each replica a node of its own. Preferred lets them share when
                  nodes are short.
                enum:
                - Required
                - Preferred
                type: string
              policies:
                description: Subnets and networks whose traffic is taken.
                items:
                  properties:
                    ipBlocks:
                      description: Source networks or single addresses.
                      items:
                        pattern: ^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$
                        type: string
                      maxItems: 20000
                      type: array
                    snat:
                      default: false
                      description: >-
                        Whether these sources leave with the gateway's address. With false they keep
                        their own, and false wins where entries overlap.
                      type: boolean
                    subnets:
                      description: Subnets of the VPC, taken whole.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      maxItems: 20000
                      type: array
                  type: object
                maxItems: 1000
                type: array
              prefix:
                description: Put before the name of the Deployment. Immutable.
                maxLength: 253
                pattern: ^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*[-.]?$
                type: string
              replicas:
                default: 1
                description: The number of gateway pods.
                format: int32
                maximum: 10.0
                minimum: 0.0
                type: integer
              resources:
                description: Replaces the default requests and limits of the gateway container.
                properties:
                  claims:
                    description: Refused, because a gateway pod has no resource claims.
                    items:
                      properties:
                        name:
                          description: The claim's name.
                          type: string
                        request:
                          description: A request within the claim.
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 0
                    type: array
                  limits:
                    additionalProperties:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The most that the container may use, by resource name.
                    type: object
                  requests:
                    additionalProperties:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: What the container is guaranteed, by resource name.
                    type: object
                type: object
              selectors:
                description: Pods whose traffic is taken, always with SNAT.
                items:
                  properties:
                    namespaceSelector:
                      description: The pods' namespaces. If omitted, every namespace.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The name to look up.
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                type: string
                              values:
                                description: The values to compare with. Empty for Exists and DoesNotExist.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be present.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    podSelector:
                      description: The pods within those namespaces. If omitted, every pod.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The name to look up.
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                type: string
                              values:
                                description: The values to compare with. Empty for Exists and DoesNotExist.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be present.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                  type: object
                maxItems: 1000
                type: array
              tolerations:
                description: The taints that the pods tolerate.
                items:
                  properties:
                    effect:
                      description: NoSchedule, PreferNoSchedule or NoExecute. Empty for all three.
                      type: string
                    key:
                      description: The taint's key. Empty, with the operator Exists, for every taint.
                      type: string
                    operator:
                      description: Equal, the default, or Exists.
                      type: string
                    tolerationSeconds:
                      description: How long a pod stays after a NoExecute taint appears.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for Equal.
                      type: string
                  type: object
                type: array
              trafficPolicy:
                default: Cluster
                description: >-
                  Cluster uses any replica. Local prefers one on the pod's own node, and needs
                  the default VPC.
                enum:
                - Cluster
                - Local
                type: string
              vpc:
                description: >-
                  The kube-ovn Vpc whose traffic is taken. Defaults to the cluster's own.
                  Immutable.
                maxLength: 253
                type: string
            required:
            - externalSubnet
            type: object
            x-kubernetes-validations:
            - fieldPath: .vpc
              messageExpression: "'cannot change from \"' + (has(oldSelf.vpc) ? oldSelf.vpc : '') + '\" to \"' + (has(self.vpc) ? self.vpc : '') + '\"; create a new gateway instead'"
              reason: FieldValueForbidden
              rule: "!has(oldSelf.vpc) || oldSelf.vpc == '' || (has(oldSelf.vpc) ? oldSelf.vpc : '') == (has(self.vpc) ? self.vpc : '')"
            - fieldPath: .prefix
              messageExpression: "'cannot change from \"' + (has(oldSelf.prefix) ? oldSelf.prefix : '') + '\" to \"' + (has(self.prefix) ? self.prefix : '') + '\"; create a new gateway instead'"
              reason: FieldValueForbidden
              rule: "false || (has(oldSelf.prefix) ? oldSelf.prefix : '') == (has(self.prefix) ? self.prefix : '')"
          status:
            description: What Postern last observed.
            properties:
              columns:
                description: >-
                  Lists of the status, joined by commas for `kubectl get`, which would print them
                  as JSON.
                properties:
                  egress:
                    description: From `egressIPs`.
                    type: string
                  external:
                    description: From `externalIPs`.
                    type: string
                  internal:
                    description: From `internalIPs`.
                    type: string
                  nodes:
                    description: From `workload.nodes`.
                    type: string
                type: object
              conditions:
                description: Why the gateway is, or is not, validated and ready.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      type: string
                    lastUpdateTime:
                      description: When any part of it last changed.
                      type: string
                    message:
                      description: The cause and the fix, for people.
                      type: string
                    observedGeneration:
                      description: The generation that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, in one word for programs.
                      type: string
                    status:
                      description: "`True`, `False` or `Unknown`."
                      type: string
                    type:
                      description: What the condition is about, such as `Validated` or `Ready`.
                      type: string
                  type: object
                type: array
              egressIPs:
                description: Those of `spec.egressIPs` that a replica holds.
                items:
                  type: string
                type: array
              externalIPs:
                description: The external addresses of each pod that carries traffic, joined by a comma.
                items:
                  type: string
                type: array
              internalIPs:
                description: The internal addresses of each pod that carries traffic, joined by a comma.
                items:
                  type: string
                type: array
              labelSelector:
                description: Selects the gateway pods in `workload.namespace`, for the scale subresource.
                type: string
              lastApplied:
                description: >-
                  What Postern last wrote for the gateway, kept so that a restart loses nothing.
                  Its form may change.
                properties:
                  approval:
                    description: The rights with which the last valid spec was written.
                    enum:
                    - Tenant
                    - Subnets
                    - Inherited
                    - Administrator
                    type: string
                  band:
                    description: The band of OVN priorities that the gateway's policies are in. 0 is the highest.
                    format: int32
                    type: integer
                  budgetGeneration:
                    description: The same for the PodDisruptionBudget.
                    format: int64
                    type: integer
                  deploymentGeneration:
                    description: >-
                      The generation that the last apply left the Deployment at. Any other means that
                      someone has edited it.
                    format: int64
                    type: integer
                  latestApproval:
                    description: The rights with which that one was written.
                    enum:
                    - Tenant
                    - Subnets
                    - Inherited
                    - Administrator
                    type: string
                  latestHash:
                    description: A hash of the latest spec, valid or not.
                    type: string
                  latestTime:
                    description: >-
                      When Postern first saw that one. It deletes a later pod that takes one of its
                      addresses.
                    type: string
                  spec:
                    description: >-
                      The last valid spec as JSON, which is followed while the gateway is invalid.
                      Empty if it is very large.
                    type: string
                  specHash:
                    description: The hash of that spec.
                    type: string
                type: object
              members:
                description: One entry for each gateway pod.
                items:
                  properties:
                    bfd:
                      description: "`Starting` carries traffic though its session has yet to come up: it did before BFD was turned on, or is the only replica."
                      enum:
                      - Disabled
                      - Starting
                      - Up
                      - Down
                      type: string
                    bgp:
                      description: Its session with each BGP peer.
                      items:
                        properties:
                          message:
                            description: Why it is down.
                            type: string
                          peer:
                            description: The peer's address.
                            type: string
                          state:
                            description: "`Established` or `Down`."
                            type: string
                        type: object
                      type: array
                    egressIPs:
                      description: The gateway's egress addresses, if it is the one that holds them.
                      items:
                        type: string
                      type: array
                    externalIPs:
                      description: Its addresses in the external subnet.
                      items:
                        type: string
                      type: array
                    internalIPs:
                      description: Its addresses in the internal subnet.
                      items:
                        type: string
                      type: array
                    namespace:
                      description: Its namespace.
                      type: string
                    node:
                      description: The node that it runs on.
                      type: string
                    pod:
                      description: The pod's name.
                      type: string
                    serving:
                      description: Whether OVN sends it traffic.
                      type: boolean
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: How far reconciliation has come.
                enum:
                - Pending
                - Processing
                - Completed
                type: string
              ready:
                description: True when the rows are committed in OVN and every replica carries traffic.
                type: boolean
              replicas:
                description: The number of gateway pods, for the scale subresource.
                format: int32
                type: integer
              selectedPods:
                description: The number of pods that `pods` sources select.
                format: int64
                type: integer
              served:
                description: >-
                  True once a replica has carried traffic. From then on the gateway's drop
                  outranks the gateways that lose to it.
                type: boolean
              workload:
                description: The Deployment that runs the gateway.
                properties:
                  apiVersion:
                    description: Its API version.
                    type: string
                  kind:
                    description: Its kind.
                    type: string
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace, which is Postern's once the gateway's pods have moved there.
                    type: string
                  nodes:
                    description: The nodes that run its pods.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}

# Both replicas answer webhooks and one reconciles. With a single one, changes to gateways wait during every rollout.
# Each needs a node of its own.
replicas: 2

# Postern's image, which is all that an install needs. `make image` builds it.
image:
  repository: localhost/postern
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Before the first install of egress in observe or manage, a pod runs `postern preflight`. If something stands in the way,
# Helm prints the fix and installs nothing. Turn it off to install before kube-ovn, for which Postern then waits.
preflight:
  enabled: true

modules:
  egress:
    # Each mode is granted only the permissions that it needs.
    #   "off"    nothing (keep the quotes: YAML reads a bare off as false)
    #   admit    checks and defaults gateways, kube-ovn's own too; needs no access to OVN
    #   observe  also reports what it would change
    #   manage   runs the gateways
    mode: manage
    # A new pod that a gateway selects waits until its traffic is routed, and cannot be created while no replica of
    # Postern runs. Turning this off lets every waiting pod start, and lets first packets leave by a node.
    holdPods: true
  # Routes each node's pod CIDRs on an OpenStack router. See docs/cloud-routes.md.
  cloudRoutes:
    # "off", observe or manage.
    mode: "off"
    # Required: a Secret in the release's namespace. Changes to it need no restart.
    secretName: ""
    # Or its files, of which the chart makes one: --set-file 'modules.cloudRoutes.secretData.cloud\.conf=cloud.conf'
    secretData: {}
    # The key within it. One that ends in .yaml or .yml is read as a clouds.yaml.
    secretKey: cloud.conf
    # The entry of clouds.yaml, if it has several.
    cloud: ""
    # The Neutron router. Empty means router-id of cloud.conf.
    routerId: ""
    # Required: the ranges that nodes' pod CIDRs come from. A pod CIDR outside them gets no route.
    podCidrs: []
    # Turn this off on a shared network, where only its owner may set a port's allowed address pairs.
    addressPairs: true
    # How soon someone else's change to the router or a port is noticed. Changes to nodes do not wait for it.
    resyncSeconds: 300
  # OVN switches declared as ovn4nfv's Network objects: see docs/networks.md.
  networks:
    mode: "off"
    # The logical router that joins them. It is created if it is missing.
    router: ovn4nfv-master
    # Leave this off where ovn4nfv has installed the CRD. Uninstalling the chart keeps it.
    installCRD: false
    # A northbound database of the module's own. Empty means kube-ovn's.
    northbound: ""
    # For its ssl: endpoints, a Secret in the release's namespace with ca.crt, tls.crt and tls.key, or those files.
    secretName: ""
    secretData: {}
    # On kube-ovn's database the module writes nothing, unless the Deployment kube-ovn-controller has
    # --enable-external-vpc=true. Set this where kube-ovn gets that flag in another way.
    assumeExternalVpc: false
  # Keeps Antrea's multi-cluster Gateway on an annotated node. See docs/gateway-node.md before you choose manage.
  gatewayNode:
    mode: "off"
    # With labels here, Postern puts Antrea's annotation on one Ready node that has them, and Antrea makes the Gateway.
    nodeSelector: {}
    # Where Antrea's agents look for it.
    namespace: kube-system
    # The node's address that other clusters use: internal or external.
    precedence: internal
    # Empty means to ask the API server.
    serviceCIDR: ""
    # The service accounts that may write Gateways, besides Postern's own. The agent writes its WireGuard key.
    writers:
      - kube-system/antrea-agent
      - kube-system/antrea-mc-controller
  # Publishes KubeSlice's ServiceExports. See docs/exports.md before you choose manage.
  exports:
    mode: "off"
    # These four are required to observe or manage. The first is this cluster's name on the hub, and no other's.
    clusterName: ""
    # As in https://hub.example:6443.
    hubEndpoint: ""
    # The project's namespace on the hub, as in kubeslice-acme.
    hubNamespace: ""
    # A Secret in the release's namespace with the hub's ca.crt and a token, or those two files.
    secretName: ""
    secretData: {}

# The gateway pods. A change here is tried as a dry run, and reaches one gateway at a time.
agent:
  # Empty means the controller's image, so an upgrade replaces the gateway pods too. Name one in full to choose when.
  image: ""
  # Names of Secrets in the release's namespace, where gateway pods run. With the controller's image, empty means its Secrets.
  imagePullSecrets: []
  # An evicted gateway pod takes other pods' connections with it, so rank it above them.
  priorityClassName: ""
  # Extra labels, for the network policies or cost reports that select on them.
  labels: {}

# What is left empty here is read from kube-ovn, and followed as it changes.
ovn:
  # Where the Deployment kube-ovn-controller is.
  namespace: kube-system
  # The northbound database, as in "tcp:[10.0.0.1]:6641,tcp:[10.0.0.2]:6641". List the members' node addresses: those
  # stay reachable while the pod network is down.
  northbound: ""
  # The router of kube-ovn's default VPC, which a gateway without spec.vpc joins.
  clusterRouter: ""
  # Set this if kube-ovn gets --non-primary-cni-mode in another way than from its Deployment's arguments.
  nonPrimaryCNI: false
  tls:
    # For ssl: endpoints, a Secret in the release's namespace in the place of kube-ovn-tls. Changes need no restart.
    secretName: ""
    # The keys within that Secret.
    caKey: cacert
    certKey: cert
    keyKey: key
    # Also require the server's certificate to name the endpoint. Off because kube-ovn's own clients do not ask for
    # that, so its certificate may not. The CA is checked either way.
    verifyName: false

# Where the records of gateways with spec.flowLogs.enabled go. Used only when modules.egress.mode is manage.
flowLogs:
  # The leader writes each record to its standard output, as a line of JSON.
  stdout: true
  # How many records each replica keeps in memory for `postern flows`: 1000 to 5000000, at about 250 bytes each.
  retained: 200000
  otlp:
    # The base URL of an OTLP/HTTP receiver, as in http://10.96.0.20:4318. A Service's name resolves only if you change
    # dnsPolicy.
    endpoint: ""
    # A Secret in the release's namespace. It may have the keys ca.crt and authorization, which is that header's value.
    secretName: ""

# Destinations that no gateway may capture, besides subnets, nodes, the API server, link-local addresses, ServiceCIDR
# objects and kube-ovn's --node-local-dns-ip.
clusterCIDRs: []

tenancy:
  # If not empty, gateways of other namespaces are held to the rules for tenants, whoever asks. Set it when a GitOps
  # tool applies tenants' manifests as an administrator.
  privilegedNamespaces: []
  # Bounds on a tenant's gateway, whose pods run outside the tenant's quota. See docs/tenants.md.
  limits:
    maxReplicas: 3
    # For requests and limits alike. A tenant may name no other resource.
    maxResources:
      cpu: 500m
      memory: 512Mi
    # The keys of the taints that it may tolerate.
    taints: []
    # If not empty, each term of its nodeSelector must have these in matchLabels.
    nodeLabels: {}
    # In milliseconds.
    minBFDInterval: 100
  # A gateway of a custom VPC carries nothing to nodes, the API server or the default VPC's subnets, except to these CIDRs.
  openToCustomVPCs: []
  # Deny a kubeovn.io gateway that oversteps, where the default is to warn. Off so that installing breaks no one.
  enforceOnKubeOvn: false
  # The identities of kube-ovn itself, whose updates are never refused.
  kubeOvnUsers:
    - system:serviceaccount:kube-system:ovn

# The webhook server's certificate.
certificates:
  #   selfManaged  Postern keeps its own CA in the Secret <release>-ca, and needs nothing else installed
  #   certManager  cert-manager issues it
  #   secret       you provide it
  source: selfManaged
  # Postern adds a new CA to every caBundle before it serves under it, so no request fails. It also puts a token into the
  # webhooks' paths, without which it answers any caller. Turn this off only if Postern may not patch its webhook
  # configurations and its CRD.
  injectCABundle: true
  selfManaged:
    # Both are renewed at two thirds of their life. Ten years, and thirty days.
    caLifetimeSeconds: 315360000
    leafLifetimeSeconds: 2592000
  certManager:
    # An issuer of yours, as {kind: ClusterIssuer, name: internal}. If empty, the chart makes a private CA.
    issuerRef: {}
  secret:
    # A Secret in the release's namespace with tls.crt, tls.key and ca.crt, valid for <release>.<namespace>.svc.
    name: ""
    # The CA as PEM, for when injectCABundle is false.
    caBundle: ""

# The controller must start while the pod network is down, and the API server must reach it then.
hostNetwork: true
# With hostNetwork these are ports of the node, so change them if something else listens there.
ports:
  webhook: 9443
  metrics: 9444
# The node's resolver, because cluster DNS needs the pod network. Use ClusterFirstWithHostNet if ovn.northbound names
# a Service.
dnsPolicy: Default
# Where to reach the API server, if the address of the Service "kubernetes" works only while the pod network does.
apiServer:
  host: ""
  port: 6443

log:
  # json for collectors, text for people.
  format: json
  level: info

# There is no memory limit by default: use grows with the cluster, and a killed controller refuses gateway changes.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
# While no replica runs, no pod that a gateway selects can start.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
# A node without a working pod network carries these taints.
tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
podLabels: {}
podAnnotations: {}
# For what the chart has no value for, such as the host's socket behind a unix: endpoint.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# All off by default, because each needs something else installed.
monitoring:
  # Needs the Prometheus operator. Its selectors usually ask for a label.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # The same for the gateway pods, and for those of nodeMetrics. Prometheus has no path to a gateway pod of a custom
  # VPC, so it asks the controller, which fetches that pod's metrics through the API server.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # A DaemonSet that reports the packets dropped because their gateway had no serving replica. OVN drops them on the
  # source's node, and only Open vSwitch counts them. Off because its socket gives full control of the node's switch.
  # Used only when modules.egress.mode is manage.
  nodeMetrics:
    enabled: false
    # The integration bridge's management socket on each node. The pods mount its directory, and run as root.
    socket: /run/openvswitch/br-int.mgmt
    # A port of the pod, not of the node.
    port: 9448
    # A source may run on any node.
    tolerations:
      - {operator: Exists}
  alerts:
    enabled: false
    labels: {}
    # Keep this under a third of the certificate's lifetime, or it fires before renewal is due. Seven days.
    certificateExpirySeconds: 604800
  # A ConfigMap, with the label that Grafana's sidecar looks for.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

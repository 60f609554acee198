# Generated from src/manifests. To rewrite: UPDATE_GENERATED=1 cargo test --test generated
certificates.injectCABundle:
  ClusterRole:
  - apiGroups:
    - admissionregistration.k8s.io
    resourceNames:
    - $release
    resources:
    - mutatingwebhookconfigurations
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - admissionregistration.k8s.io
    resourceNames:
    - $release-pods
    resources:
    - mutatingwebhookconfigurations
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - admissionregistration.k8s.io
    resourceNames:
    - $release
    resources:
    - validatingwebhookconfigurations
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - vpcegressgateways.postern.dev
    resources:
    - customresourcedefinitions
    verbs:
    - get
    - list
    - watch
    - patch
certificates.selfManaged:
  Role:
  - apiGroups:
    - ""
    resourceNames:
    - $release-ca
    resources:
    - secrets
    verbs:
    - get
    - list
    - watch
    - create
    - patch
cloudRoutes.manage:
  ClusterRole:
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes/status
    verbs:
    - patch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  Role:
  - apiGroups:
    - ""
    resourceNames:
    - $release-routes
    resources:
    - configmaps
    verbs:
    - get
    - create
    - patch
cloudRoutes.observe:
  ClusterRole:
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  Role:
  - apiGroups:
    - ""
    resourceNames:
    - $release-routes
    resources:
    - configmaps
    verbs:
    - get
egress.admit:
  ClusterRole:
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways
    verbs:
    - list
    - watch
  - apiGroups:
    - postern.dev
    resources:
    - egresspools
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vpc-egress-gateways
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vpcs
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - subnets
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - ippools
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - bgp-confs
    verbs:
    - list
    - watch
  - apiGroups:
    - k8s.cni.cncf.io
    resources:
    - network-attachment-definitions
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - servicecidrs
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - networkpolicies
    verbs:
    - list
    - watch
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways
    verbs:
    - get
  - apiGroups:
    - kubeovn.io
    resources:
    - vpc-egress-gateways
    verbs:
    - get
  - apiGroups:
    - authorization.k8s.io
    resources:
    - subjectaccessreviews
    verbs:
    - create
egress.manage:
  ClusterRole:
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways
    verbs:
    - list
    - watch
  - apiGroups:
    - postern.dev
    resources:
    - egresspools
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vpc-egress-gateways
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vpcs
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - subnets
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - ippools
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - bgp-confs
    verbs:
    - list
    - watch
  - apiGroups:
    - k8s.cni.cncf.io
    resources:
    - network-attachment-definitions
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - servicecidrs
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - networkpolicies
    verbs:
    - list
    - watch
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways
    verbs:
    - get
  - apiGroups:
    - kubeovn.io
    resources:
    - vpc-egress-gateways
    verbs:
    - get
  - apiGroups:
    - authorization.k8s.io
    resources:
    - subjectaccessreviews
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - services
    verbs:
    - list
    - watch
  - apiGroups:
    - discovery.k8s.io
    resourceNames:
    - kubernetes
    resources:
    - endpointslices
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vips
    verbs:
    - list
    - watch
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways
    verbs:
    - patch
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways/status
    verbs:
    - get
    - patch
  - apiGroups:
    - postern.dev
    resources:
    - egresspools/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - patch
  - apiGroups:
    - apps
    resources:
    - deployments/scale
    verbs:
    - patch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - delete
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - delete
  - apiGroups:
    - kubeovn.io
    resources:
    - vips
    verbs:
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - patch
    - delete
  - apiGroups:
    - admissionregistration.k8s.io
    resourceNames:
    - $release-pods
    resources:
    - mutatingwebhookconfigurations
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resources:
    - pods/status
    verbs:
    - patch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  Role:
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - get
    - create
    - patch
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - get
    - create
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - pods/log
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - pods/portforward
    verbs:
    - get
    - create
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - list
  - apiGroups:
    - ""
    resourceNames:
    - $release-removal
    resources:
    - configmaps
    verbs:
    - create
    - patch
egress.observe:
  ClusterRole:
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways
    verbs:
    - list
    - watch
  - apiGroups:
    - postern.dev
    resources:
    - egresspools
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vpc-egress-gateways
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vpcs
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - subnets
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - ippools
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - bgp-confs
    verbs:
    - list
    - watch
  - apiGroups:
    - k8s.cni.cncf.io
    resources:
    - network-attachment-definitions
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - servicecidrs
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - networkpolicies
    verbs:
    - list
    - watch
  - apiGroups:
    - postern.dev
    resources:
    - vpcegressgateways
    verbs:
    - get
  - apiGroups:
    - kubeovn.io
    resources:
    - vpc-egress-gateways
    verbs:
    - get
  - apiGroups:
    - authorization.k8s.io
    resources:
    - subjectaccessreviews
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - services
    verbs:
    - list
    - watch
  - apiGroups:
    - discovery.k8s.io
    resourceNames:
    - kubernetes
    resources:
    - endpointslices
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - vips
    verbs:
    - list
    - watch
exports.admit:
  ClusterRole:
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - serviceexports
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - slices
    verbs:
    - list
    - watch
exports.manage:
  ClusterRole:
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - serviceexports
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - slices
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.istio.io
    resources:
    - serviceentries
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.istio.io
    resources:
    - virtualservices
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - serviceexports
    verbs:
    - patch
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - serviceexports/status
    verbs:
    - patch
  - apiGroups:
    - networking.istio.io
    resources:
    - serviceentries
    verbs:
    - create
    - patch
    - delete
  - apiGroups:
    - networking.istio.io
    resources:
    - virtualservices
    verbs:
    - create
    - patch
    - delete
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
exports.observe:
  ClusterRole:
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - serviceexports
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.kubeslice.io
    resources:
    - slices
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.istio.io
    resources:
    - serviceentries
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.istio.io
    resources:
    - virtualservices
    verbs:
    - list
    - watch
gatewayNode.admit:
  ClusterRole:
  - apiGroups:
    - multicluster.crd.antrea.io
    resources:
    - gateways
    verbs:
    - list
    - watch
gatewayNode.annotate:
  ClusterRole:
  - apiGroups:
    - multicluster.crd.antrea.io
    resources:
    - gateways
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - servicecidrs
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - patch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
gatewayNode.manage:
  ClusterRole:
  - apiGroups:
    - multicluster.crd.antrea.io
    resources:
    - gateways
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - servicecidrs
    verbs:
    - list
    - watch
  - apiGroups:
    - multicluster.crd.antrea.io
    resources:
    - gateways
    verbs:
    - create
    - patch
    - delete
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
gatewayNode.observe:
  ClusterRole:
  - apiGroups:
    - multicluster.crd.antrea.io
    resources:
    - gateways
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - servicecidrs
    verbs:
    - list
    - watch
kubeOvn.certificates:
  ClusterRole:
  - apiGroups:
    - ""
    resourceNames:
    - kube-ovn-tls
    resources:
    - secrets
    verbs:
    - get
kubeOvn.endpoints:
  ClusterRole:
  - apiGroups:
    - ""
    resourceNames:
    - ovn-nb
    resources:
    - services
    verbs:
    - get
kubeOvn.settings:
  ClusterRole:
  - apiGroups:
    - apps
    resourceNames:
    - kube-ovn-controller
    resources:
    - deployments
    verbs:
    - get
lease:
  ClusterRole:
  - apiGroups:
    - rbac.authorization.k8s.io
    resources:
    - clusterroles
    verbs:
    - list
  Role:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - $release
    resources:
    - leases
    verbs:
    - get
    - update
networks.admit:
  ClusterRole:
  - apiGroups:
    - k8s.plugin.opnfv.org
    resources:
    - networks
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - subnets
    verbs:
    - list
    - watch
networks.manage:
  ClusterRole:
  - apiGroups:
    - k8s.plugin.opnfv.org
    resources:
    - networks
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - subnets
    verbs:
    - list
    - watch
  - apiGroups:
    - k8s.plugin.opnfv.org
    resources:
    - networks
    verbs:
    - patch
  - apiGroups:
    - k8s.plugin.opnfv.org
    resources:
    - networks/status
    verbs:
    - patch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
networks.observe:
  ClusterRole:
  - apiGroups:
    - k8s.plugin.opnfv.org
    resources:
    - networks
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeovn.io
    resources:
    - subnets
    verbs:
    - list
    - watch
preflight:
  ClusterRole:
  - apiGroups:
    - apps
    resourceNames:
    - kube-ovn-controller
    resources:
    - deployments
    verbs:
    - list
  - apiGroups:
    - ""
    resourceNames:
    - multus-daemon-config
    resources:
    - configmaps
    verbs:
    - list
  - apiGroups:
    - admissionregistration.k8s.io
    resourceNames:
    - kube-ovn-webhook
    resources:
    - validatingwebhookconfigurations
    verbs:
    - list
  - apiGroups:
    - apps
    resources:
    - daemonsets
    verbs:
    - list
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
  - apiGroups:
    - kubeovn.io
    resources:
    - subnets
    verbs:
    - list
  - apiGroups:
    - kubeovn.io
    resources:
    - vpcs
    verbs:
    - list
process:
  Role:
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
  - apiGroups:
    - ""
    resourceNames:
    - $release-key
    resources:
    - secrets
    verbs:
    - list
    - watch
    - create
    - patch
  - apiGroups:
    - ""
    resourceNames:
    - $release-settings
    resources:
    - configmaps
    verbs:
    - patch

# The webhooks of each module, which exist in every mode but "off". An entry has:
#   mode       the only mode in which it exists, if there is just one
#   route      the last part of its path; the module's name, unless given
#   timeout    in seconds; 5, unless given
#   verbs      mutate, validate or both
#   failure    Other projects' kinds fail open, so that Postern's absence never stops them.
#   scale      whether the scale subresource is validated too
#   reinvoke   whether it mutates again after a later webhook has
#   scope      Namespaced, unless given
#   operations CREATE and UPDATE, unless given
#   label      only objects that have it are sent
#   condition  which requests are sent; unless given, all but updates that leave the spec alone
egress:
  - name: gateways
    group: postern.dev
    versions: [v1, v2]
    resource: vpcegressgateways
    verbs: [mutate, validate]
    failure: Fail
    scale: true
    # The approval signs the spec as it is in the end.
    reinvoke: true
    # Finalizers, labels and pausing must work with no replica running. Our other annotations count as spec, because
    # conversion keeps fields in them.
    condition: &spec-or-annotations >-
      request.operation != 'UPDATE' || object.?spec != oldObject.?spec ||
      [object, oldObject].exists(side, side.metadata.?annotations.orValue({}).exists(key,
      key.startsWith('postern.dev/') && key != 'postern.dev/paused' &&
      object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
  - name: pools
    route: egress-pools
    group: postern.dev
    versions: [v2]
    resource: egresspools
    scope: Cluster
    verbs: [validate]
    failure: Fail
  # Answers `postern flows`.
  - name: flows
    mode: manage
    route: egress-flows
    group: postern.dev
    versions: [v2]
    resource: flowqueries
    verbs: [mutate]
    failure: Fail
    operations: [CREATE]
  - name: kube-ovn-gateways
    group: kubeovn.io
    versions: [v1]
    resource: vpc-egress-gateways
    verbs: [mutate, validate]
    failure: Ignore
    scale: true
    condition: *spec-or-annotations
  # Keeps gateways' addresses from other pods, and routes of their own from selected ones.
  - name: pods
    mode: manage
    route: egress-pods
    group: ""
    versions: [v1]
    resource: pods
    verbs: [validate]
    failure: Ignore
    timeout: 2
    # kube-ovn writes ip_address on every pod, so on an update that annotation does not tell which pods matter.
    condition: >-
      $setsOwnRoute ||
      has(object.metadata.annotations) &&
      (['k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network'] +
      (request.operation == 'CREATE' ? ['ovn.kubernetes.io/ip_address', 'ovn.kubernetes.io/ip_pool'] : [])
      ).exists(key, key in object.metadata.annotations) &&
      (request.operation == 'CREATE' || object.metadata.?annotations != oldObject.metadata.?annotations)
  # See templates/removal.yaml. It fails open, so that a broken install can be removed. While there are gateways the
  # controller keeps one that fails closed, among the webhooks that hold pods.
  - &removal
    name: removal
    mode: manage
    route: egress-removal
    group: ""
    versions: [v1]
    resource: configmaps
    verbs: [validate]
    failure: Ignore
    label: postern.dev/stops-managing
    operations: [CREATE]
  - <<: *removal
    name: early-removal
    label: postern.dev/managing
    operations: [DELETE]
networks:
  - name: networks
    group: k8s.plugin.opnfv.org
    versions: [v1alpha1]
    resource: networks
    verbs: [mutate, validate]
    failure: Ignore
gatewayNode:
  - name: antrea-gateways
    group: multicluster.crd.antrea.io
    versions: [v1alpha1]
    resource: gateways
    verbs: [validate]
    failure: Ignore
    # The kind has no spec.
    condition: >-
      request.operation != 'UPDATE' ||
      ['gatewayIP', 'internalIP', 'serviceCIDR', 'wireGuard'].exists(field, object[?field] != oldObject[?field])
exports:
  - name: service-exports
    group: networking.kubeslice.io
    versions: [v1beta1]
    resource: serviceexports
    verbs: [validate]
    failure: Ignore
    condition: >-
      request.operation != 'UPDATE' || object.?spec != oldObject.?spec ||
      ['postern.dev/publish-not-ready-addresses'].exists(key,
      object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])

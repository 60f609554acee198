apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gateways.multicluster.crd.antrea.io}
spec:
  group: multicluster.crd.antrea.io
  scope: Namespaced
  names: {kind: Gateway, plural: gateways}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}

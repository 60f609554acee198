apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: slices.networking.kubeslice.io}
spec:
  group: networking.kubeslice.io
  scope: Namespaced
  names: {kind: Slice, plural: slices}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}

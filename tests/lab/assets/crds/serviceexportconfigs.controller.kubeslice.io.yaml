apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: serviceexportconfigs.controller.kubeslice.io}
spec:
  group: controller.kubeslice.io
  scope: Namespaced
  names: {kind: ServiceExportConfig, plural: serviceexportconfigs}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}

# A project on KubeSlice's hub, and an account with the rights that docs/exports.md asks for.
apiVersion: v1
kind: Namespace
metadata: {name: kubeslice-lab}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: postern-system, name: hub}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: kubeslice-lab, name: worker}
rules:
  - apiGroups: [controller.kubeslice.io]
    resources: [serviceexportconfigs]
    verbs: [list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: kubeslice-lab, name: worker}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: worker}
subjects:
  - {kind: ServiceAccount, namespace: postern-system, name: hub}

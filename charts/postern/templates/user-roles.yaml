{{- if ne .Values.modules.egress.mode "off" }}
{{- $view := list "get" "list" "watch" }}
{{- $write := list "create" "update" "patch" "delete" "deletecollection" }}
{{- /* Neither has the status or the pools to write: the one records approvals, and the others grant addresses. */}}
{{- range $role, $rule := dict
  "view" (dict "to" (list "view" "edit" "admin") "verbs" $view "resources" (list "vpcegressgateways" "vpcegressgateways/scale" "egresspools"))
  "edit" (dict "to" (list "edit" "admin") "verbs" $write "resources" (list "vpcegressgateways" "vpcegressgateways/scale"))
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-%s" $.Release.Name $role | quote }}
  labels:
    {{- include "postern.labels" $ | nindent 4 }}
    {{- range $rule.to }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [postern.dev]
    resources: {{ toJson $rule.resources }}
    verbs: {{ toJson $rule.verbs }}
  {{- if eq $role "view" }}
  # `postern flows`. Nothing is ever stored.
  - apiGroups: [postern.dev]
    resources: [flowqueries]
    verbs: [create]
  {{- end }}
{{- end }}
{{- end }}

{{- $grants := .Files.Get "generated/rbac.yaml" | replace "$release" .Release.Name | fromYaml }}
{{- $wanted := list "process" }}
{{- $managed := list }}
{{- range $module, $settings := .Values.modules }}
  {{- $annotates := and (eq $settings.mode "manage") (not (empty $settings.nodeSelector)) }}
  {{- $wanted = append $wanted (printf "%s.%s" $module (ternary "annotate" $settings.mode $annotates)) }}
  {{- if eq $settings.mode "manage" }}{{ $managed = append $managed (kebabcase $module) }}{{ end }}
{{- end }}
{{- if include "postern.leads" . }}
  {{- $wanted = append $wanted "lease" }}
{{- end }}
{{- $wanted = concat $wanted (include "postern.kubeOvnGrants" . | fromYamlArray) }}
{{- if .Values.certificates.injectCABundle }}
  {{- $wanted = append $wanted "certificates.injectCABundle" }}
{{- end }}
{{- $wanted = append $wanted (printf "certificates.%s" .Values.certificates.source) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
{{- range $kind, $metadata := dict "ClusterRole" "postern.clusterMetadata" "Role" "postern.metadata" }}
{{- $rules := list }}
{{- range $wanted }}
  {{- $rules = concat $rules (dig . $kind list $grants) }}
{{- end }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include $metadata $ | nindent 2 }}
    {{- if and $managed (eq $kind "ClusterRole") }}
    # A younger release that would manage one of these modules stands by.
    postern.dev/manages: {{ join "." $managed | quote }}
    {{- end }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    namespace: {{ $.Release.Namespace | quote }}
    name: {{ $.Release.Name | quote }}
{{- end }}
{{- end }}

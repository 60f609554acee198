{{- /* A template and not a file of crds/, because Helm never upgrades those, and conversion names our Service. */ -}}
{{- $crd := .Files.Get "generated/crd.yaml" | fromYaml }}
{{- $client := $crd.spec.conversion.webhook.clientConfig }}
{{- $_ := set $client.service "namespace" .Release.Namespace }}
{{- $_ = set $client.service "name" .Release.Name }}
{{- with include "postern.caBundle" . }}
  {{- $_ = set $client "caBundle" . }}
{{- end }}
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels:
    {{- include "postern.labels" . | nindent 4 }}
  annotations:
    # Deleting the CRD would delete every gateway.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    {{- with include "postern.injectorAnnotation" . }}
    {{ . }}
    {{- end }}
spec:
  {{- toYaml $crd.spec | nindent 2 }}
---
{{- $pools := .Files.Get "generated/pool-crd.yaml" | fromYaml }}
apiVersion: {{ $pools.apiVersion }}
kind: {{ $pools.kind }}
metadata:
  name: {{ $pools.metadata.name }}
  labels:
    {{- include "postern.labels" . | nindent 4 }}
  annotations:
    # Without the pools, tenants' gateways would stop.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  {{- toYaml $pools.spec | nindent 2 }}
{{- if eq .Values.modules.egress.mode "manage" }}
---
{{- $queries := .Files.Get "generated/flow-query-crd.yaml" | fromYaml }}
apiVersion: {{ $queries.apiVersion }}
kind: {{ $queries.kind }}
metadata:
  name: {{ $queries.metadata.name }}
  labels:
    {{- include "postern.labels" . | nindent 4 }}
spec:
  {{- toYaml $queries.spec | nindent 2 }}
{{- end }}

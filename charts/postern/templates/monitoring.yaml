{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
    {{- with $monitoring.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "postern.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      # A gateway's namespace label must not give way to the controller's.
      honorLabels: true
{{- end }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
    {{- with $monitoring.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: postern.dev/gateway, operator: Exists}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitoring.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_postern_dev_gateway], targetLabel: gateway}
        # The gateway's, and not Postern's, where all these pods are.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_postern_dev_gateway_namespace], regex: (.+), targetLabel: namespace}
        {{- if eq .Values.modules.egress.mode "manage" }}
        # The controller relays the metrics of its pods in custom VPCs. RE2 cannot say "any router but", so mark all and
        # unmark one.
        - action: replace
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_annotation_ovn_kubernetes_io_logical_router]
          regex: {{ print .Release.Namespace ";.+" | quote }}
          targetLabel: __tmp_scrape
          replacement: relayed
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_annotation_ovn_kubernetes_io_logical_router]
          regex: {{ regexQuoteMeta .Values.ovn.clusterRouter | quote }}
          targetLabel: __tmp_scrape
          replacement: direct
        # Or all of them would have the controller's address as their instance.
        - {action: replace, sourceLabels: [__tmp_scrape, __address__], regex: relayed;(.+), targetLabel: instance}
        - action: replace
          sourceLabels: [__tmp_scrape, __meta_kubernetes_pod_name]
          regex: relayed;(.+)
          targetLabel: __metrics_path__
          replacement: /agents/$1/metrics
        - action: replace
          sourceLabels: [__tmp_scrape]
          regex: relayed
          targetLabel: __address__
          replacement: {{ .Release.Name }}.{{ .Release.Namespace }}.svc:9444
        {{- end }}
{{- end }}
{{- if $monitoring.alerts.enabled }}
{{- $groups := .Files.Get "files/alerts.yaml"
  | replace "$release" .Release.Name
  | replace "$expiry" (int64 $monitoring.alerts.certificateExpirySeconds | toString)
  | fromYaml
}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
    {{- with $monitoring.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- range $groups.groups }}
    {{- if or (eq .name "postern-server") (and (eq .name "postern-controller") (include "postern.leads" $)) (include "postern.reconciles" $) }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  postern.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}

{{/* The flags of `postern serve`, as a YAML list. */}}
{{- define "postern.arguments" -}}
{{- $flags := dict
  "namespace" .Release.Namespace
  "name" .Release.Name
  "webhook-port" (int .Values.ports.webhook)
  "metrics-port" (int .Values.ports.metrics)
  "log-format" .Values.log.format
  "log-level" .Values.log.level
  "inject-ca-bundle" .Values.certificates.injectCABundle
  "kube-ovn-namespace" .Values.ovn.namespace
  "cluster-router" .Values.ovn.clusterRouter
  "non-primary-cni" .Values.ovn.nonPrimaryCNI
  "cluster-cidrs" (join "," .Values.clusterCIDRs)
  "privileged-namespaces" (join "," .Values.tenancy.privilegedNamespaces)
  "open-to-custom-vpcs" (join "," .Values.tenancy.openToCustomVPCs)
  "enforce-kube-ovn-tenancy" .Values.tenancy.enforceOnKubeOvn
  "kube-ovn-users" (join "," .Values.tenancy.kubeOvnUsers)
}}
{{- /* With --reuse-values the limits may be absent. */}}
{{- with .Values.tenancy.limits }}
  {{- $_ := set $flags "tenant-max-replicas" .maxReplicas }}
  {{- $_ = set $flags "tenant-max-resources" (include "postern.pairs" .maxResources) }}
  {{- $_ = set $flags "tenant-taints" (join "," .taints) }}
  {{- $_ = set $flags "tenant-node-labels" (include "postern.pairs" .nodeLabels) }}
  {{- $_ = set $flags "tenant-min-bfd-interval" (and .minBFDInterval (int64 .minBFDInterval)) }}
{{- end }}
{{- /* modules.someModule.someKey is --some-module-some-key. A module's Secret is mounted, and becomes --some-module-secret-dir. */}}
{{- range $module, $settings := .Values.modules }}
  {{- range $key, $value := ternary (pick $settings "mode") (omit $settings "installCRD" "secretName" "secretData") (eq $settings.mode "off") }}
    {{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
    {{- if kindIs "float64" $value }}{{ $value = int64 $value }}{{ end }}
    {{- if kindIs "map" $value }}{{ $value = include "postern.pairs" $value }}{{ end }}
    {{- if eq $key "northbound" }}{{ $value = nospace $value }}{{ end }}
    {{- $_ := set $flags (print (kebabcase $module) "-" (kebabcase $key)) $value }}
  {{- end }}
  {{- if include "postern.moduleSecret" (list $ $module) }}
    {{- $_ := set $flags (print (kebabcase $module) "-secret-dir") (print "/etc/postern/" (kebabcase $module)) }}
  {{- end }}
{{- end }}
{{- if include "postern.tlsSecret" . }}
  {{- $_ := set $flags "tls-dir" "/etc/postern/tls" }}
{{- else }}
  {{- $_ := set $flags "ca-lifetime-seconds" (int64 .Values.certificates.selfManaged.caLifetimeSeconds) }}
  {{- $_ = set $flags "leaf-lifetime-seconds" (int64 .Values.certificates.selfManaged.leafLifetimeSeconds) }}
{{- end }}
{{- if include "postern.reconciles" . }}
  {{- $_ := set $flags "agent-labels" (include "postern.pairs" .Values.agent.labels) }}
  {{- $_ = set $flags "agent-image" (.Values.agent.image | default (include "postern.image" .)) }}
  {{- $_ = set $flags "agent-pull-secrets" (join "," (.Values.agent.imagePullSecrets | default (ternary .Values.image.pullSecrets list (empty .Values.agent.image)))) }}
  {{- $_ = set $flags "agent-priority-class" .Values.agent.priorityClassName }}
{{- end }}
{{- /* With --reuse-values any of these may be absent. */}}
{{- with and (eq .Values.modules.egress.mode "manage") .Values.flowLogs }}
  {{- $_ := set $flags "flow-logs-stdout" .stdout }}
  {{- $_ = set $flags "flow-logs-retained" (and .retained (int64 .retained)) }}
  {{- $_ = set $flags "flow-logs-otlp-endpoint" (.otlp).endpoint }}
  {{- $_ = set $flags "flow-logs-otlp-secret-dir" (and (.otlp).secretName "/etc/postern/otlp") }}
{{- end }}
{{- if include "postern.ovnUser" . }}
  {{- $flags = merge $flags (include "postern.ovnFlags" . | fromYaml) }}
{{- end }}
{{- include "postern.command" (list "serve" $flags) }}
{{- end }}

{{/* The flags that say where the northbound database is, as a YAML map. */}}
{{- define "postern.ovnFlags" -}}
{{- with .Values.ovn }}
ovn-northbound: {{ nospace .northbound | quote }}
ovn-verify-name: {{ .tls.verifyName | toString | quote }}
{{- if .tls.secretName }}
ovn-ca-file: {{ print "/etc/postern/ovn/" .tls.caKey | quote }}
ovn-cert-file: {{ print "/etc/postern/ovn/" .tls.certKey | quote }}
ovn-key-file: {{ print "/etc/postern/ovn/" .tls.keyKey | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a subcommand and a map of flags. Both as a YAML list, without the flags whose value is empty. */}}
{{- define "postern.command" -}}
{{- $arguments := list (first .) }}
{{- range $flag, $value := last . }}
  {{- if and (not (kindIs "invalid" $value)) (toString $value) }}
    {{- $arguments = append $arguments (printf "--%s=%v" $flag $value) }}
  {{- end }}
{{- end }}
{{- toYaml $arguments }}
{{- end }}

{{/* A map as KEY=VALUE,KEY=VALUE. */}}
{{- define "postern.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}
  {{- $pairs = append $pairs (printf "%s=%v" $key $value) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}

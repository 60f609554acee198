{{- define "postern.selector" -}}
app.kubernetes.io/name: postern
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "postern.labels" -}}
{{ include "postern.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of a cluster-scoped object that is named after the release. */}}
{{- define "postern.clusterMetadata" -}}
name: {{ .Release.Name | quote }}
labels:
  {{- include "postern.labels" . | nindent 2 }}
{{- end }}

{{/* It ends with the labels, so that a caller can add some. */}}
{{- define "postern.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "postern.clusterMetadata" . }}
{{- end }}

{{/* Not empty if any module observes or manages. */}}
{{- define "postern.leads" -}}
{{ range .Values.modules }}{{ if has .mode (list "observe" "manage") }}true{{ end }}{{ end }}
{{- end }}

{{/* Not empty if the egress module observes or manages. */}}
{{- define "postern.reconciles" -}}
{{ if has .Values.modules.egress.mode (list "observe" "manage") }}true{{ end }}
{{- end }}

{{/* Not empty if new pods are held. With --reuse-values the value may be absent. */}}
{{- define "postern.holdsPods" -}}
{{ if and (eq .Values.modules.egress.mode "manage") (ne (toString .Values.modules.egress.holdPods) "false") }}true{{ end }}
{{- end }}

{{/* CEL: whether a request gives a pod a route that outranks gateways, or relabels a pod that has one. */}}
{{- define "postern.setsOwnRoute" -}}
['north_gateway', 'eip', 'snat'].map(name, 'ovn.kubernetes.io/' + name).exists(key,
{{- " " }}object.metadata.?annotations[?key].hasValue() && (request.operation == 'CREATE' ||
{{- " " }}object.metadata.?labels != oldObject.metadata.?labels ||
{{- " " }}object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
{{- end }}

{{/* Takes the root and a module's key. The Secret that the module mounts, if it is on and has one. */}}
{{- define "postern.moduleSecret" -}}
{{- $settings := get (first .).Values.modules (last .) }}
{{- if ne $settings.mode "off" }}
  {{- if $settings.secretData }}{{ (first .).Release.Name }}-{{ kebabcase (last .) }}{{ else }}{{ $settings.secretName | default "" }}{{ end }}
{{- end }}
{{- end }}

{{/* The name of a module that talks to the database of ovn.northbound in its mode, if there is one. */}}
{{- define "postern.ovnUser" -}}
{{- $users := list }}
{{- range $module, $settings := pick .Values.modules "egress" "networks" }}
  {{- if and (has $settings.mode (list "observe" "manage")) (not $settings.northbound) }}{{ $users = append $users $module }}{{ end }}
{{- end }}
{{- first $users | default "" }}
{{- end }}

{{/* What must be read from kube-ovn because the values leave it out, as a YAML list of keys of generated/rbac.yaml. */}}
{{- define "postern.kubeOvnGrants" -}}
{{- $keys := list }}
{{- if or (ne .Values.modules.egress.mode "off") (has .Values.modules.networks.mode (list "observe" "manage")) }}
  {{- $keys = append $keys "kubeOvn.settings" }}
{{- end }}
{{- with and (include "postern.ovnUser" .) .Values.ovn }}
  {{- if not .northbound }}{{ $keys = append $keys "kubeOvn.endpoints" }}{{ end }}
  {{- if and (not .tls.secretName) (or (not .northbound) (contains "ssl:" .northbound)) }}
    {{- $keys = append $keys "kubeOvn.certificates" }}
  {{- end }}
{{- end }}
{{- toYaml $keys }}
{{- end }}

{{- define "postern.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The Secret that holds the serving certificate, unless Postern makes its own. */}}
{{- define "postern.tlsSecret" -}}
{{- if eq .Values.certificates.source "certManager" }}{{ .Release.Name }}-tls{{ end }}
{{- if eq .Values.certificates.source "secret" }}{{ .Values.certificates.secret.name }}{{ end }}
{{- end }}

{{/* Empty whenever something in the cluster keeps the bundle: a field that we do not apply survives every apply. */}}
{{- define "postern.caBundle" -}}
{{- if and (eq .Values.certificates.source "secret") (not .Values.certificates.injectCABundle) }}
{{- .Values.certificates.secret.caBundle | b64enc }}
{{- end }}
{{- end }}

{{/* The annotation that hands the bundle to cert-manager's injector, where Postern does not keep it. */}}
{{- define "postern.injectorAnnotation" -}}
{{- if and (eq .Values.certificates.source "certManager") (not .Values.certificates.injectCABundle) -}}
cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}
{{- end }}

{{/* Takes the root, and the route of each webhook. Postern writes their paths, which end with a secret token. */}}
{{- define "postern.webhookAnnotations" -}}
postern.dev/routes: {{ last . | toJson | quote }}
{{- with include "postern.injectorAnnotation" (first .) }}
{{ . }}
{{- end }}
{{- end }}

{{- $modules := .Files.Get "files/webhooks.yaml" | replace "$setsOwnRoute" (include "postern.setsOwnRoute" .) | fromYaml }}
{{- range $verb, $kind := dict "mutate" "Mutating" "validate" "Validating" }}
{{- $webhooks := list }}
{{- $routes := dict }}
{{- range $module, $settings := $.Values.modules }}
  {{- range dig $module list $modules }}
    {{- if and (ne $settings.mode "off") (eq $settings.mode (.mode | default $settings.mode)) (has $verb .verbs) }}
      {{- $webhooks = append $webhooks . }}
      {{- $_ := set $routes (printf "%s.%s.postern.dev" .name $verb) (printf "/%s/%s" $verb (.route | default (kebabcase $module))) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $webhooks }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  {{- include "postern.clusterMetadata" $ | nindent 2 }}
  annotations:
    {{- include "postern.webhookAnnotations" (list $ $routes) | nindent 4 }}
webhooks:
  {{- range $webhooks }}
  {{- $name := printf "%s.%s.postern.dev" .name $verb }}
  - name: {{ $name }}
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: {{ .timeout | default 5 }}
    failurePolicy: {{ .failure }}
    {{- if and .reinvoke (eq $verb "mutate") }}
    reinvocationPolicy: IfNeeded
    {{- end }}
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: {{ $.Release.Name | quote }}
        {{- if not $.Values.certificates.injectCABundle }}
        path: {{ get $routes $name }}
        {{- end }}
        port: 443
      {{- with include "postern.caBundle" $ }}
      caBundle: {{ . }}
      {{- end }}
    # A listed version arrives as it was written. One that is not listed is converted, and so cannot slip past.
    matchPolicy: Equivalent
    rules:
      - apiGroups: [{{ quote .group }}]
        apiVersions: {{ toJson .versions }}
        resources: [{{ .resource }}{{ if and .scale (eq $verb "validate") }}, {{ .resource }}/scale{{ end }}]
        operations: {{ .operations | default (list "CREATE" "UPDATE") | toJson }}
        scope: {{ .scope | default "Namespaced" }}
    {{- with .label }}
    objectSelector:
      matchExpressions: [{key: {{ . }}, operator: Exists}]
    {{- end }}
    matchConditions:
      - name: needs-review
        expression: {{ .condition | default "request.operation != 'UPDATE' || object.?spec != oldObject.?spec" | quote }}
  {{- end }}
{{- end }}
{{- end }}

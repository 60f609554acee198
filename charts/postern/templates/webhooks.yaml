{{- if ne .Values.modules.egress.mode "off" }}
{{- /* Other projects' kinds fail open, so that Postern's absence never stops them. */}}
{{- $groups := list
  (dict "name" "gateways" "group" "postern.dev" "versions" (list "v1" "v2") "resource" "vpcegressgateways" "failure" "Fail")
  (dict "name" "kube-ovn-gateways" "group" "kubeovn.io" "versions" (list "v1") "resource" "vpc-egress-gateways" "failure" "Ignore")
}}
{{- range $verb, $kind := dict "mutate" "Mutating" "validate" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  {{- include "postern.clusterMetadata" $ | nindent 2 }}
  {{- with include "postern.injectorAnnotation" $ }}
  annotations:
    {{ . }}
  {{- end }}
webhooks:
  {{- range $groups }}
  - name: {{ .name }}.{{ $verb }}.postern.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    failurePolicy: {{ .failure }}
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: {{ $.Release.Name | quote }}
        path: /{{ $verb }}/egress
        port: 443
      {{- with include "postern.caBundle" $ }}
      caBundle: {{ . }}
      {{- end }}
    # A listed version arrives as it was written. One that is not listed is converted, and so cannot slip past.
    matchPolicy: Equivalent
    rules:
      - apiGroups: [{{ .group }}]
        apiVersions: {{ toJson .versions }}
        resources: [{{ .resource }}{{ if eq $verb "validate" }}, {{ .resource }}/scale{{ end }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      # Finalizers, labels and pausing must work with no replica running. Our other annotations count as spec, because
      # conversion keeps fields in them.
      - name: spec-changes
        expression: >-
          request.operation != 'UPDATE' || object.?spec != oldObject.?spec ||
          [object, oldObject].exists(side, side.metadata.?annotations.orValue({}).exists(key,
          key.startsWith('postern.dev/') && key != 'postern.dev/paused' &&
          object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
  {{- end }}
{{- end }}
{{- end }}

{{- if include "postern.holdsPods" . }}
# The controller adds a copy of this webhook for the selectors of each gateway, so only selected pods depend on Postern.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- $name := dict "name" (print .Release.Name "-pods") }}
  {{- include "postern.clusterMetadata" . | fromYaml | merge $name | toYaml | nindent 2 }}
  annotations:
    {{- include "postern.webhookAnnotations" (list . (dict "template.hold.postern.dev" "/mutate/egress-hold")) | nindent 4 }}
webhooks:
  - name: template.hold.postern.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    failurePolicy: Fail
    # A later webhook may set nodeName, which a pod with a scheduling gate may not have.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        namespace: {{ .Release.Namespace | quote }}
        name: {{ .Release.Name | quote }}
        {{- if not .Values.certificates.injectCABundle }}
        path: /mutate/egress-hold
        {{- end }}
        port: 443
      {{- with include "postern.caBundle" . }}
      caBundle: {{ . }}
      {{- end }}
    matchPolicy: Equivalent
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    # No pod matches both.
    objectSelector:
      matchExpressions:
        - {key: postern.dev/gateway, operator: Exists}
        - {key: postern.dev/gateway, operator: DoesNotExist}
    matchConditions:
      # A cluster must be able to start its network, Postern and the gateways' pods while Postern is down.
      - name: can-wait-for-postern
        expression: >-
          !object.spec.?hostNetwork.orValue(false) &&
          !(request.namespace == {{ toJson .Release.Namespace }} &&
          (object.spec.?serviceAccountName.orValue('') == {{ toJson .Release.Name }} ||
          object.metadata.?labels[?'postern.dev/gateway'].hasValue()))
      # A pod that several of the copies match is sent only once.
      - name: needs-review
        expression: >-
          request.operation == 'CREATE' && (has(object.spec.nodeName) ||
          !object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'postern.dev/routed')) ||
          {{ include "postern.setsOwnRoute" . }}
{{- end }}

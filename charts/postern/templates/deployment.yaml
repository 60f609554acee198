{{- $volumes := list }}
{{- $mounts := list }}
{{- $ovnSecret := and (include "postern.ovnUser" .) .Values.ovn.tls.secretName }}
{{- $otlpSecret := and (eq .Values.modules.egress.mode "manage") ((.Values.flowLogs).otlp).secretName }}
{{- $secrets := dict "tls" (include "postern.tlsSecret" .) "ovn" $ovnSecret "otlp" $otlpSecret }}
{{- range $module, $settings := .Values.modules }}
  {{- $_ := set $secrets (kebabcase $module) (include "postern.moduleSecret" (list $ $module)) }}
{{- end }}
{{- range $name, $secret := $secrets }}
  {{- if $secret }}
    {{- /* A module waits for its own Secret, and must not keep the others from starting. */}}
    {{- $optional := not (has $name (list "tls" "ovn")) }}
    {{- $volumes = append $volumes (dict "name" $name "secret" (dict "secretName" $secret "optional" $optional)) }}
    {{- $mounts = append $mounts (dict "name" $name "mountPath" (print "/etc/postern/" $name) "readOnly" true) }}
  {{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "postern.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    # An extra pod would need a spare node for its host ports, and would wait for ever where there is none.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        {{- merge (include "postern.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- include "postern.podSpec" . | nindent 6 }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "postern.selector" . | nindent 18 }}
      containers:
        - name: postern
          {{- include "postern.container" . | nindent 10 }}
          args:
            {{- include "postern.arguments" . | nindent 12 }}
          ports:
            - {name: webhook, containerPort: {{ .Values.ports.webhook }}, protocol: TCP}
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}, protocol: TCP}
          # Ready does not wait for the caches: they may need conversion, which needs a ready replica.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with concat $mounts .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with concat $volumes .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}

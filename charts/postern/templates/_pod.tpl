{{/* What the controller's pod shares with that of preflight, which must reach the API server and OVN in the same way. */}}
{{- define "postern.podSpec" -}}
dnsPolicy: {{ .Values.dnsPolicy }}
{{- if .Values.hostNetwork }}
hostNetwork: true
{{- end }}
# The links of a Service named postern would land among the POSTERN_* settings.
enableServiceLinks: false
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "postern.container" -}}
image: {{ include "postern.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [postern]
env:
  - name: POSTERN_POD_NAME
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: metadata.name}
  {{- if .Values.apiServer.host }}
  - {name: KUBERNETES_SERVICE_HOST, value: {{ .Values.apiServer.host | quote }}}
  - {name: KUBERNETES_SERVICE_PORT, value: {{ .Values.apiServer.port | quote }}}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

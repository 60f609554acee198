{{- define "postern.nodeMetricsSelector" -}}
app.kubernetes.io/name: postern-node
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* With --reuse-values any of these values may be absent. */}}
{{- $node := .Values.monitoring.nodeMetrics | default dict }}
{{- if and $node.enabled (eq .Values.modules.egress.mode "manage") }}
{{- $socket := $node.socket | default "/run/openvswitch/br-int.mgmt" }}
{{- $port := $node.port | default 9448 | int }}
{{- $tolerations := dig "tolerations" (list (dict "operator" "Exists")) $node }}
{{- $own := dict "name" (print .Release.Name "-node") "labels" (include "postern.nodeMetricsSelector" . | fromYaml) }}
{{- $metadata := include "postern.metadata" . | fromYaml | merge $own }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "postern.nodeMetricsSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "postern.nodeMetricsSelector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # The links of a Service named postern would land among the POSTERN_* settings.
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      nodeSelector:
        kubernetes.io/os: linux
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node-metrics
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [postern]
          args:
            - node-metrics
            - {{ print "--socket=/run/openvswitch/" (base $socket) | quote }}
            - --port={{ $port }}
          ports:
            - {name: metrics, containerPort: {{ $port }}, protocol: TCP}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # kube-ovn may run Open vSwitch as nobody, who then owns the socket.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          volumeMounts:
            - {name: openvswitch, mountPath: /run/openvswitch, readOnly: true}
      volumes:
        # The directory, because Open vSwitch makes a new socket each time that it starts.
        - name: openvswitch
          hostPath: {path: {{ dir $socket | quote }}, type: Directory}
{{- $monitor := .Values.monitoring.podMonitor }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- mergeOverwrite $metadata (dict "labels" ($monitor.labels | default dict)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "postern.nodeMetricsSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}

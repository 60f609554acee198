{{- /* With --reuse-values the value may be absent. */}}
{{- if and (include "postern.reconciles" .) (.Values.preflight).enabled }}
{{- /* An install that preflight stopped is tried again as an upgrade. Nothing may hold up that of a running release. */}}
{{- if not (lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name) }}
{{- $namespace := lookup "v1" "Namespace" "" .Release.Namespace | default dict }}
{{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" $namespace }}
{{- if ne $level "privileged" }}
  {{- fail (printf "the namespace enforces the Pod Security level %s, which refuses Postern's pods; run: kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged" $level .Release.Namespace) }}
{{- end }}
{{- $name := print .Release.Name "-preflight" }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $grants := .Files.Get "generated/rbac.yaml" | fromYaml }}
{{- $rules := list }}
{{- range include "postern.kubeOvnGrants" . | fromYamlArray | concat (list "preflight") }}
  {{- $rules = concat $rules (dig . "ClusterRole" list $grants) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name | quote }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  annotations: {{ toJson $hook }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name | quote }}}
---
# A Pod and not a Job, so that Helm fails at once if it is refused.
apiVersion: v1
kind: Pod
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name | quote }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  serviceAccountName: {{ $name | quote }}
  restartPolicy: Never
  {{- include "postern.podSpec" . | nindent 2 }}
  {{- $volumes := .Values.extraVolumes }}
  {{- $mounts := .Values.extraVolumeMounts }}
  {{- with .Values.ovn.tls.secretName }}
    {{- /* Optional, so that a missing one is reported and not waited for. */}}
    {{- $volumes = append $volumes (dict "name" "ovn" "secret" (dict "secretName" . "optional" true)) }}
    {{- $mounts = append $mounts (dict "name" "ovn" "mountPath" "/etc/postern/ovn" "readOnly" true) }}
  {{- end }}
  containers:
    - name: preflight
      {{- include "postern.container" . | nindent 6 }}
      args:
        {{- $flags := dict "namespace" .Release.Namespace "kube-ovn-namespace" .Values.ovn.namespace }}
        {{- include "postern.command" (list "preflight" (merge $flags (include "postern.ovnFlags" . | fromYaml))) | nindent 8 }}
        - --hook
      resources:
        requests: {cpu: 10m, memory: 32Mi}
      volumeMounts: {{ toJson $mounts }}
  volumes: {{ toJson $volumes }}
{{- end }}
{{- end }}

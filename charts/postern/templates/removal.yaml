# Postern refuses this object while it manages gateways, and so stops the Helm command that would abandon them.
# It also keeps an object of this name, and refuses its deletion. Helm tries that first, before it records the release as
# being uninstalled.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-removal
  namespace: {{ .Release.Namespace | quote }}
  labels:
    postern.dev/stops-managing: "true"
  annotations:
    # pre-delete in every mode, because an uninstall runs the hooks of the last revision even if that was refused.
    helm.sh/hook: pre-delete{{ if ne .Values.modules.egress.mode "manage" }},pre-upgrade,pre-rollback{{ end }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded

# The controller writes its settings here, for `postern status`, `check`, `plan` and `explain`.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $name := dict "name" (print .Release.Name "-settings") }}
  {{- include "postern.metadata" . | fromYaml | merge $name | toYaml | nindent 2 }}

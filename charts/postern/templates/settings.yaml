# The controller writes its settings here, for `postern status`, `check`, `plan` and `explain`.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "postern.metadata" . | nindent 2 }}

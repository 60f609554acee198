{{- range $module, $settings := .Values.modules }}
{{- if and $settings.secretData (ne $settings.mode "off") }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- $name := dict "name" (include "postern.moduleSecret" (list $ $module)) }}
  {{- include "postern.metadata" $ | fromYaml | merge $name | toYaml | nindent 2 }}
data:
  {{- range $key, $text := $settings.secretData }}
  {{ quote $key }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
{{- end }}

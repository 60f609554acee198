{{- if eq .Values.certificates.source "certManager" }}
{{- $issuer := .Values.certificates.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" .Release.Name }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ .Release.Name }}-root
  labels:
    {{- include "postern.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
# A CA between the two, so that renewing the serving certificate changes no caBundle.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ .Release.Name }}-root
  labels:
    {{- include "postern.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: {{ .Release.Name }}-root
  secretName: {{ .Release.Name }}-root
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {kind: Issuer, name: {{ .Release.Name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  ca: {secretName: {{ .Release.Name }}-root}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "postern.tlsSecret" . }}
  dnsNames: [{{ .Release.Name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}

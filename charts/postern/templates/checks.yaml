{{- /* What the schema cannot say in words that name the fix. */ -}}
{{- $certificates := .Values.certificates }}
{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" .Release.Name) }}
  {{- fail "the release's name also names a Service: start it with a letter, and use only a-z, 0-9 and -" }}
{{- end }}
{{- with (.Values.flowLogs).otlp }}
  {{- if and .secretName (not .endpoint) }}
    {{- fail "flowLogs.otlp.secretName: it is used only with flowLogs.otlp.endpoint; set that, as in https://10.96.0.20:4318, or remove it" }}
  {{- end }}
{{- end }}
{{- if ne .Values.modules.cloudRoutes.mode "off" }}
  {{- if not (include "postern.moduleSecret" (list . "cloudRoutes")) }}
    {{- fail "modules.cloudRoutes.secretName: name the Secret that holds cloud.conf or clouds.yaml, or give the file in secretData" }}
  {{- end }}
  {{- with .Values.modules.cloudRoutes }}
    {{- if and .secretData (not (hasKey .secretData .secretKey)) }}
      {{- fail (printf "modules.cloudRoutes.secretData: it has no key %s, which secretKey names; in a key of --set-file, write each dot as \\." .secretKey) }}
    {{- end }}
  {{- end }}
  {{- if not .Values.modules.cloudRoutes.podCidrs }}
    {{- fail "modules.cloudRoutes.podCidrs: list the ranges that nodes' pod CIDRs come from, as in {10.244.0.0/16}" }}
  {{- end }}
{{- end }}
{{- range $key := list "clusterName" "hubEndpoint" "hubNamespace" "secretName" }}
  {{- $exports := $.Values.modules.exports }}
  {{- if and (has $exports.mode (list "observe" "manage")) (not (get $exports $key)) (not (and (eq $key "secretName") $exports.secretData)) }}
    {{- fail (printf "modules.exports.%s: mode %s needs it to reach the hub; set it, or set modules.exports.mode=admit" $key $exports.mode) }}
  {{- end }}
{{- end }}
{{- range $module, $settings := .Values.modules }}
  {{- if and $settings.secretName $settings.secretData }}
    {{- fail (printf "modules.%s.secretData: secretName is set too; remove one" $module) }}
  {{- end }}
{{- end }}
{{- with .Values.modules.networks }}
  {{- $secret := include "postern.moduleSecret" (list $ "networks") }}
  {{- if and $secret (not .northbound) }}
    {{- fail "modules.networks.secretName: it is used only with modules.networks.northbound; set that, or remove it" }}
  {{- end }}
  {{- if and (has .mode (list "observe" "manage")) (contains "ssl:" (.northbound | default "")) (not $secret) }}
    {{- fail "modules.networks.secretName: an ssl: endpoint needs a client certificate; name the Secret with ca.crt, tls.crt and tls.key" }}
  {{- end }}
{{- end }}
{{- if and (eq $certificates.source "secret") (not $certificates.secret.name) }}
  {{- fail "certificates.secret.name: name the Secret that holds tls.crt and tls.key, or set certificates.source=selfManaged" }}
{{- end }}
{{- if and (eq $certificates.source "selfManaged") (not $certificates.injectCABundle) }}
  {{- fail "certificates.injectCABundle: only Postern can publish a self-managed CA; set it to true, or choose another certificates.source" }}
{{- end }}
{{- if and $certificates.secret.caBundle (not (include "postern.caBundle" .)) }}
  {{- fail "certificates.secret.caBundle: it is used only with certificates.source=secret and certificates.injectCABundle=false; set those, or remove it" }}
{{- end }}
{{- if eq (int .Values.ports.webhook) (int .Values.ports.metrics) }}
  {{- fail "ports.metrics: it is the same as ports.webhook; change one" }}
{{- end }}

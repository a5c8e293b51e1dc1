{{/* What the chart has to know of the settings. A value beats the file. */}}

{{- define "tocsin.app" -}}
{{- $app := .Values.app | default (fromToml .Values.settings).app | default .Release.Name -}}
{{- if not (kindIs "string" $app) }}{{ fail "set the value app: the chart can't look it up" }}{{ end -}}
{{- $app -}}
{{- end }}

{{- define "tocsin.brokers" -}}
{{- $brokers := .Values.brokers | default (fromToml .Values.settings).brokers -}}
{{- if not (and $brokers (kindIs "string" $brokers)) }}{{ fail "set brokers, such as kafka:9092" }}{{ end -}}
{{- $brokers -}}
{{- end }}

{{/* Empty if there is no store. */}}
{{- define "tocsin.dumps" -}}
{{- $settings := fromToml .Values.settings -}}
{{- $url := .Values.dumps.url | default (dig "dumps" "url" "" $settings) | toString -}}
{{- $remedy := "Set dumps.url to s3://, gs:// or az://, or dumps.existingClaim to a volume that all pods share" -}}
{{- if .Values.dumps.existingClaim -}}
  {{- if .Values.dumps.url }}{{ fail "set dumps.url or dumps.existingClaim, and not both" }}{{ end -}}
  /var/lib/tocsin/dumps
{{- else if regexMatch "^(s3|gs|az)://" $url -}}
  {{- $url -}}
{{- else if $url -}}
  {{- fail (printf "the dump store is on a pod's own disk, and would go with the pod. %s" $remedy) -}}
{{- else -}}
  {{- $words := regexReplaceAll `'[^']*'|"[^"]*"|--.*|//.*|(?m:^\s*#.*)|(?s:/\*.*?\*/)` .Values.plan " " -}}
  {{- $stored := dig "rules" "actions" list $settings | join " " -}}
  {{- if or (regexMatch `(?i)(\bDO\s|,)\s*DUMP\b[^,]*\bTO\b` $words) (regexMatch `(?i)\bDUMP\b` $stored) -}}
    {{- fail (printf "rules can DUMP, and dumps on a pod's own disk would go with the pod. %s" $remedy) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "tocsin.listen" -}}
{{- $host := (first .).Values.listenHost -}}
{{ contains ":" $host | ternary (printf "[%s]" $host) $host }}:{{ last . }}
{{- end }}

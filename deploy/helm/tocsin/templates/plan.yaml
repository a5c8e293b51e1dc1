{{- with (fromToml .Values.settings).Error }}{{ fail (printf "settings is not TOML: %s" .) }}{{ end -}}
{{- $plan := required "set plan, as with --set-file plan=plan.rql" .Values.plan -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tocsin.configMap" . }}
  labels:
    {{- include "tocsin.labels" (list . "plan") | nindent 4 }}
immutable: true
data: {{ merge (dict "plan.rql" $plan "tocsin.toml" .Values.settings) .Values.files | toJson }}

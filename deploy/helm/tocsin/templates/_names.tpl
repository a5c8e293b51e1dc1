{{/* A StatefulSet's name can have 52 characters. */}}
{{- define "tocsin.name" -}}
{{- $name := contains "tocsin" .Release.Name | ternary .Release.Name (printf "%s-tocsin" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "tocsin.selector" -}}
app.kubernetes.io/name: tocsin
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "tocsin.labels" -}}
{{ include "tocsin.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Named by its content, so that a change rolls the pods, and a running pod's plan never changes under it. */}}
{{- define "tocsin.configMap" -}}
{{ include "tocsin.name" . }}-{{ list .Values.plan .Values.settings .Values.files | toJson | sha256sum | trunc 10 }}
{{- end }}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tocsin.name" . }}
  labels:
    {{- include "tocsin.labels" (list . "account") | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false

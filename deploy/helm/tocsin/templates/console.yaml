{{- if .Values.console.enabled }}
{{- $console := list . "console" }}
{{- $tokens := required "set console.tokenSecret to a Secret with the key token" .Values.console.tokenSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tocsin.name" . }}-console
  labels:
    {{- include "tocsin.labels" $console | nindent 4 }}
spec:
  replicas: {{ .Values.console.replicas }}
  selector:
    matchLabels:
      {{- include "tocsin.selector" $console | nindent 6 }}
  template:
    metadata:
      {{- include "tocsin.podMetadata" $console | nindent 6 }}
    spec:
      {{- include "tocsin.pod" $console | nindent 6 }}
      containers:
        - name: console
          {{- include "tocsin.container" . | nindent 10 }}
          args:
            - serve
            - {{ include "tocsin.listen" (list . .Values.console.port) | printf "--listen=%s" | quote }}
          env:
            - name: TOCSIN_SERVER_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote $tokens }}, key: token }
            - name: TOCSIN_SERVER_WRITE_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote $tokens }}, key: write-token, optional: true }
            {{- include "tocsin.env" . | nindent 12 }}
          ports:
            - { name: http, containerPort: {{ .Values.console.port }} }
          resources:
            {{- toYaml .Values.console.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tocsin.name" . }}-console
  labels:
    {{- include "tocsin.labels" $console | nindent 4 }}
spec:
  selector:
    {{- include "tocsin.selector" $console | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.console.port }}, targetPort: http }
{{- end }}

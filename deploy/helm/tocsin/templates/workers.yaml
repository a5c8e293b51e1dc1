{{- $workers := list . "worker" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "tocsin.name" . }}
  labels:
    {{- include "tocsin.labels" $workers | nindent 4 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ include "tocsin.name" . }}
  podManagementPolicy: Parallel
  # So that a plan which fails on its first records stops the roll.
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "tocsin.selector" $workers | nindent 6 }}
  template:
    metadata:
      {{- include "tocsin.podMetadata" $workers | nindent 6 }}
    spec:
      {{- include "tocsin.pod" $workers | nindent 6 }}
      containers:
        - name: worker
          {{- include "tocsin.container" . | nindent 10 }}
          args:
            - run
            - plan.rql
            - --instance=$(POD_NAME).$(POD_NAMESPACE)
            - --workers={{ .Values.workers }}
            - {{ include "tocsin.listen" (list . .Values.port) | printf "--listen=%s" | quote }}
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            {{- include "tocsin.env" . | nindent 12 }}
          ports:
            - { name: http, containerPort: {{ .Values.port }} }
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tocsin.name" . }}
  labels:
    {{- include "tocsin.labels" $workers | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tocsin.selector" $workers | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.port }}, targetPort: http }
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tocsin.name" . }}
  labels:
    {{- include "tocsin.labels" $workers | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "tocsin.selector" $workers | nindent 6 }}
{{- end }}

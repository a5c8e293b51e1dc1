{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- if gt (int $keda.minReplicas) (int $keda.maxReplicas) }}{{ fail "keda.minReplicas is above keda.maxReplicas" }}{{ end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "tocsin.name" . }}
  labels:
    {{- include "tocsin.labels" (list . "worker") | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: {{ include "tocsin.name" . }} }
  minReplicaCount: {{ $keda.minReplicas }}
  maxReplicaCount: {{ $keda.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # A change of size restores partitions, which itself makes lag for a while.
      behavior:
        scaleUp: { stabilizationWindowSeconds: 120 }
        scaleDown: { stabilizationWindowSeconds: 900 }
  triggers:
    - type: kafka
      metadata:
        {{- $group := dict "bootstrapServers" (include "tocsin.brokers" .) "consumerGroup" (include "tocsin.app" .) }}
        {{- merge dict $keda.metadata $group (dict "lagThreshold" (int $keda.lagThreshold | toString)) | toYaml | nindent 8 }}
      {{- with $keda.authentication }}
      authenticationRef: { name: {{ quote . }} }
      {{- end }}
{{- end }}

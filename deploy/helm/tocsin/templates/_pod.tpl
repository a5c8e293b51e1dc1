{{/* What the workers' and the console's pods share. Each takes the root, the first two also a component. */}}

{{- define "tocsin.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- merge (include "tocsin.labels" . | fromYaml) $values.podLabels | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tocsin.pod" -}}
{{- $root := first . }}{{ $values := $root.Values -}}
serviceAccountName: {{ include "tocsin.name" $root }}
automountServiceAccountToken: false
# A service whose name begins with tocsin would give variables that look like settings.
enableServiceLinks: false
terminationGracePeriodSeconds: 45
securityContext:
  {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick $values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "tocsin.selector" . | nindent 8 }}
volumes:
  - name: plan
    configMap: { name: {{ include "tocsin.configMap" $root }} }
  - name: tmp
    emptyDir: { sizeLimit: 256Mi }
  {{- range $number, $name := $values.secrets }}
  - name: secret-{{ $number }}
    secret: { secretName: {{ quote $name }} }
  {{- end }}
  {{- with $values.dumps.existingClaim }}
  - name: dumps
    persistentVolumeClaim: { claimName: {{ quote . }} }
  {{- end }}
{{- end }}

{{- define "tocsin.container" -}}
{{- $repository := required "set image.repository to an image built from deploy/Dockerfile" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
workingDir: /etc/tocsin
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
startupProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 20
  timeoutSeconds: 10
readinessProbe:
  httpGet: { path: /readyz, port: http }
  periodSeconds: 5
  timeoutSeconds: 5
volumeMounts:
  - { name: plan, mountPath: /etc/tocsin, readOnly: true }
  - { name: tmp, mountPath: /tmp }
  {{- range $number, $name := .Values.secrets }}
  - { name: secret-{{ $number }}, mountPath: /run/secrets/{{ $name }}, readOnly: true }
  {{- end }}
  {{- if .Values.dumps.existingClaim }}
  - { name: dumps, mountPath: /var/lib/tocsin/dumps }
  {{- end }}
{{- with .Values.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tocsin.env" -}}
- { name: TOCSIN_BROKERS, value: {{ include "tocsin.brokers" . | quote }} }
- { name: TOCSIN_APP, value: {{ include "tocsin.app" . | quote }} }
- { name: TOCSIN_LOG_FORMAT, value: {{ .Values.logFormat }} }
{{- with include "tocsin.dumps" . }}
- { name: TOCSIN_DUMPS_URL, value: {{ quote . }} }
{{- else }}
{{- if not (hasKey ((fromToml .Values.settings).rules | default dict) "actions") }}
# Without a store, stored rules may not DUMP.
- { name: TOCSIN_RULES_ACTIONS, value: "ALERT,SET" }
{{- end }}
{{- end }}
{{- range .Values.env }}
{{- if has .name (list "TOCSIN_BROKERS" "TOCSIN_APP" "TOCSIN_LOG_FORMAT" "TOCSIN_DUMPS_URL" "TOCSIN_RULES_ACTIONS") }}
{{- fail (printf "env can't have %s, which the chart sets from its values and the settings" .name) }}
{{- end }}
- {{ toJson . }}
{{- end }}
{{- end }}

# Required: an image built from deploy/Dockerfile. The tag defaults to the chart's appVersion.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the plan's text, as from --set-file plan=plan.rql.
plan: ""
# The text of tocsin.toml. It goes into a ConfigMap, so it should name secrets and not hold them.
settings: ""
# Files that the plan names, such as tables and schemas, by file name.
files: {}

# These three beat the settings. The brokers are required in one or the other.
brokers: ""
# Names the topics and the group, and so the state. Unless the settings name one, it is the release's name.
app: ""
dumps:
  # s3://, gs:// or az://.
  url: ""
  # Or a PersistentVolumeClaim that all pods can write at once (ReadWriteMany).
  existingClaim: ""

# Secrets to mount, each at /run/secrets/NAME, for { file = ... } in the settings.
secrets: []
# As in a container, for { env = ... } in the settings and for TOCSIN_* variables.
env: []
envFrom: []

replicas: 2
# Processes in each pod. Ask for a core for each.
workers: 1
resources:
  requests: { cpu: 500m, memory: 512Mi }
  limits: { memory: 2Gi }
# Of health and metrics.
port: 9464
# "::" in a cluster of IPv6.
listenHost: 0.0.0.0
logFormat: json

disruptionBudget:
  enabled: true
  maxUnavailable: 1

console:
  enabled: false
  # Required with it: a Secret with the key `token`, and `write-token` if rules may be changed.
  tokenSecret: ""
  replicas: 1
  port: 8460
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 2Gi }

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Needs KEDA, and replaces `replicas`.
keda:
  enabled: false
  minReplicas: 2
  maxReplicas: 4
  # Records of lag for each pod.
  lagThreshold: 50000
  # The name of a TriggerAuthentication, since KEDA has a Kafka client of its own.
  authentication: ""
  # More settings of its Kafka scaler, such as `sasl`, `tls` or `topic`.
  metadata: {}

serviceAccount:
  # For a cloud role that may write dumps, say.
  annotations: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

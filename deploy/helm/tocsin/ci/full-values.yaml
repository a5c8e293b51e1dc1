# Every option is on, but for dumps.url, which excludes dumps.existingClaim.
image:
  repository: registry.example/tocsin
  tag: "1.0"
  pullPolicy: Always
  pullSecrets: [registry]
brokers: kafka-1:9092,kafka-2:9092
app: plant
plan: |
  DECLARE device STRING KEY, temp DOUBLE STREAM readings TOPIC 'readings'
  DECLARE device STRING KEY, most DOUBLE TABLE limits FILE 'limits.csv'
  SELECT temp, most STREAM judged FROM readings LOOKUP limits ON device
  RULE overheat ON judged WHEN temp > most DO ALERT 'oncall' MESSAGE '{device}: {temp} °C', DUMP -1 TO 1
files:
  limits.csv: |
    device,most
    pump,90
settings: |
  [kafka]
  "session.timeout.ms" = 15000

  [sinks.oncall]
  type = "webhook"
  url = { file = "/run/secrets/oncall/url" }
  secret = { env = "SIGNING_KEY" }
dumps:
  existingClaim: evidence
secrets: [oncall]
env:
  - name: SIGNING_KEY
    valueFrom:
      secretKeyRef: { name: oncall, key: signing-key }
envFrom:
  - secretRef: { name: kafka }

replicas: 3
workers: 2
resources:
  requests: { cpu: "2", memory: 1Gi }
  limits: { memory: 4Gi }
port: 9000
listenHost: "::"
logFormat: text
disruptionBudget: { enabled: true, maxUnavailable: 2 }
console:
  enabled: true
  tokenSecret: console
  replicas: 2
  port: 8000
  resources:
    limits: { memory: 1Gi }
serviceMonitor:
  enabled: true
  interval: 15s
  labels: { release: prometheus }
keda:
  enabled: true
  minReplicas: 1
  maxReplicas: 6
  lagThreshold: 2000000
  authentication: kafka
  metadata: { tls: enable }
serviceAccount:
  annotations: { example.com/role: evidence }
podAnnotations: { example.com/owner: plant }
podLabels: { team: plant }
podSecurityContext: { runAsUser: 20000 }
priorityClassName: paging
nodeSelector: { kubernetes.io/os: linux }
tolerations:
  - { key: dedicated, operator: Exists }
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference:
          matchExpressions:
            - { key: spot, operator: DoesNotExist }

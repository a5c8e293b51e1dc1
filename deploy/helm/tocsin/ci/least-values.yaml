image:
  repository: registry.example/tocsin
brokers: kafka:9092
plan: |
  DECLARE device STRING KEY, temp DOUBLE STREAM readings TOPIC 'readings'
  RULE overheat ON readings WHEN temp > 90 DO ALERT 'log'

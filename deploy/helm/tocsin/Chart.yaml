apiVersion: v2
name: tocsin
description: Rules, alerts and evidence on Kafka topics.
type: application
version: 0.1.0
appVersion: 0.1.0.dev0
kubeVersion: ">=1.25.0-0"

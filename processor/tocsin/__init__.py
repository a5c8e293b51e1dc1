"""Rules, alerts and evidence on Kafka topics."""

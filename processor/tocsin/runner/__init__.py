"""The loops: on Kafka, and embedded."""

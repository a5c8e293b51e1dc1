"""Decides whether an effect may go out now, and in which form.

Start with `policy.py`, which has the questions that a scheduler asks. `kafka_policy.py` answers them for an app on
Kafka, from a module for each concern: `silences.py`, `revisions.py` and `deployed_actions.py`. A further reason to hold
or reroute an effect belongs beside those, and is asked in `KafkaPolicy.stop_reason` or `KafkaPolicy.revise`.

`routes.py` and then `rate_limiter.py` are asked last and by the scheduler itself, since they come from the settings,
and embedded runs have them too.
"""

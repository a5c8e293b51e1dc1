"""`tocsin doctor` prints the findings of the checks in `operations`."""

from itertools import chain

from tocsin.bootstrap.plans import load_plan
from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, PlanPath, with_settings
from tocsin.common.errors import RunError


@with_settings
def doctor(settings: Settings, plan: PlanPath, as_json: AsJson = False) -> None:
    """Check the brokers, topics and sinks that a plan needs."""
    from tocsin.bootstrap.destinations import open_destinations
    from tocsin.kafka.client.clients import Clients
    from tocsin.operations.doctor import KafkaDoctor, examine_destinations, examine_watchdog

    checked, names, clients = load_plan(plan), settings.names, Clients(settings.require("brokers"), settings.kafka)
    destinations, failures = open_destinations(settings, checked.catalog, names.app), 0
    stops = settings.stops_on_input_change
    on_kafka = KafkaDoctor(
        checked, names, clients, settings.registry, destinations.sink_names, stops, destinations.routes
    )
    watchdog = examine_watchdog(destinations, settings.get("app_notify"), settings.get("app_heartbeat"))
    for finding in chain(on_kafka.findings(), examine_destinations(checked, destinations), watchdog):
        failures += finding.level == "failed"
        printing.print_result(as_json, finding, f"{finding.level:<7}  {finding.subject}: {finding.text}")
    if failures:
        raise RunError(f"{failures} of the checks failed")

"""Runs a plan over files, with real actions and no broker."""

import logging

from tocsin.common.errors import RunError
from tocsin.delivery.direct import UNDELIVERED, DirectDelivery
from tocsin.delivery.sending.destinations import Destinations
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.tables import Files
from tocsin.language.model.plan import Plan
from tocsin.replay.files import replay

log = logging.getLogger(__name__)


def run_embedded(plan: Plan, files: Files, destinations: Destinations, summary: Summary) -> None:
    """Blocks until the files are read and all is delivered. Raises RunError if some effects could not be."""
    for stream, output in plan.outputs.items():
        log.warning("with no broker, %s is not written to the topic %s", stream, output.topic)
    delivery = DirectDelivery(destinations, plan.rules)
    try:
        for outputs in replay(plan, files, summary):
            delivery.send(outputs)
    finally:
        # After Ctrl-C or a broken file too, what has fired is delivered.
        summary.counts += delivery.finish()
    if count := summary.counts[UNDELIVERED]:
        raise RunError(f"{count:,} effects could not be delivered, and an embedded run has nowhere to keep them")

"""Checks and creates all that a worker needs before it joins the group."""

import logging
from typing import NamedTuple

from tocsin.common.clock import SYSTEM_CLOCK, Clock
from tocsin.common.errors import UsageError
from tocsin.delivery.outbox.removed_sinks import require_sinks
from tocsin.delivery.sending.destinations import Destinations
from tocsin.files.inputs.tables import Held
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.inputs.partitioning import Partitioning, require_same_partitioning
from tocsin.kafka.logs.deployments import DeploymentLog, deployments_of
from tocsin.kafka.logs.silences import SilenceLog
from tocsin.kafka.topics.app_topics import Names, find_inputs, prepare_topics
from tocsin.kafka.topics.settings import log_faults, table_faults
from tocsin.language.model.plan import Plan
from tocsin.runner.app import App, plan_fingerprint
from tocsin.runner.monitoring.vitals import Vitals
from tocsin.runner.reading.tables import Tables
from tocsin.runner.relay import connect_relay
from tocsin.runner.startup.codecs import Codecs
from tocsin.runner.startup.deployment import Deployment, refuse_stray_run
from tocsin.runner.startup.options import Options
from tocsin.runner.stored_rules import StoredRules
from tocsin.runner.watchdog.heartbeat import Heartbeat
from tocsin.runner.watchdog.watchdog import check_watch_settings

log = logging.getLogger(__name__)


class SetUp(NamedTuple):
    """Holds what the set-up hands to a worker's loop."""

    app: App
    partitioning: Partitioning
    tables: Tables
    deployment: Deployment
    heartbeat: Heartbeat | None


def set_up_app(
    plan: Plan,
    tables: Held,
    codecs: Codecs,
    cluster: Cluster,
    destinations: Destinations,
    options: Options,
    vitals: Vitals,
    clock: Clock = SYSTEM_CLOCK,
) -> SetUp:
    """Prepares the topics, loads the tables and records the plan. Raises UsageError or RunError on a fault."""
    names = Names(destinations.app)
    heartbeat = check_watch_settings(destinations, options.notify, options.heartbeat)
    if (options.until_end or options.rescaling.is_the_job) and not options.has_run:
        refuse_stray_run(cluster, names, plan_fingerprint(plan, tables))
    deployed = deployments_of(cluster, names)
    if plan.doubts and not options.has_run:
        if deployed.text != plan.text:
            raise UsageError(str(plan.doubts))
        log.warning("this plan runs only because it is deployed already. Fix it:\n%s", plan.doubts)
    inputs = _find_inputs(cluster, plan, deployed, options)
    partitioning = require_same_partitioning(cluster, names.app, plan, inputs, deployed)
    topics = prepare_topics(cluster, names, plan, inputs)
    log_faults([*topics.faults, *table_faults(cluster, plan)])
    if loss := with_retries(SilenceLog(cluster, names).catch_up).loss:
        log.warning("%s", loss)
    rules = StoredRules(cluster, names, plan, options.stored_actions)
    # A plan that is running already is let back in: stopping would lose the other rules' alerts too.
    if not options.has_run and deployed.text != plan.text:
        rules.require_fit(deployed)
    app = App(cluster, plan, tables, topics, vitals.summary, codecs, rules, options, destinations.priority, clock)
    app.routed_labels = destinations.routes.labels_tested
    connect_relay(app, destinations)
    if not options.has_run:
        require_sinks(cluster, names, plan, destinations.sink_names)
    return SetUp(app, partitioning, Tables(app, vitals.beat), Deployment(app, destinations.sink_names), heartbeat)


def _find_inputs(cluster: Cluster, plan: Plan, deployed: DeploymentLog, options: Options) -> dict[str, Topic]:
    """Returns the input topics. One that the app has read may be deleted for a while, and the others' rules go on."""
    goes_on = not (options.until_end or options.stops_on_input_change)
    known = [source.topic for source in plan.sources if source.topic] if options.has_run else deployed.starts
    inputs = find_inputs(cluster, plan, known if goes_on else (), deployed.counts)
    for name in [name for name, topic in inputs.items() if not topic.partitions]:
        log.error("the input %s was deleted. It will be read from its start once it is created again", name)
    return inputs

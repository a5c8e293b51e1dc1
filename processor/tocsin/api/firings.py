"""`app.firings` reads all the firings that an app's topic still has."""

from itertools import chain
from operator import itemgetter

from tocsin.api.connection import Connection
from tocsin.api.shown import table_of
from tocsin.api.table import Table
from tocsin.kafka.client.cluster import with_retries
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.records.listings import read_topic
from tocsin.kafka.topics.app_topics import app_topic
from tocsin.server.queries.follower import state_of


def firings_of(connection: Connection) -> Table:
    """Returns them in order of time, with all the columns of the view `firings`."""
    cluster, names = connection.open()
    app_topic(cluster, names, names.plans)
    relations = state_of(with_retries(DeploymentLog(cluster, names).catch_up), connection.catalog).relations
    found = map(relations.firing_row, chain.from_iterable(read_topic(cluster, names, names.firings)))
    rows = sorted((row for _, row in filter(None, found)), key=itemgetter(0))
    return table_of(relations.firings.relation.stream.fields, rows)

"""Turns the settings into a worker's options."""

from tocsin.backtest.times import parse_beginning
from tocsin.bootstrap.settings import Settings
from tocsin.language.model.plan import Plan
from tocsin.runner.startup.options import Options


def worker_options(settings: Settings, plan: Plan, until_end: bool) -> Options:
    return Options(
        parse_beginning(settings.get("from") or ("start" if until_end else "end")),
        until_end,
        settings.get("instance"),
        settings.registry,
        settings.stored_actions(plan.catalog),
        settings.waits,
        settings.warm_up,
        stops_on_input_change=settings.stops_on_input_change,
        rescaling=settings.rescaling,
        notify=settings.get("app_notify"),
        heartbeat=settings.get("app_heartbeat"),
    )

"""`tocsin explain` says why a rule fired or didn't, for a plan over history or for a running app."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import load_settings
from tocsin.cli import printing
from tocsin.cli.arguments import (
    AsJson,
    Brokers,
    Config,
    Inputs,
    Order,
    Overrides,
    Start,
    WarmUp,
    given_files,
    input_files,
)
from tocsin.cli.lets import assignments
from tocsin.common.errors import UsageError


def explain(
    plan: Annotated[Path | None, Argument(metavar="[PLAN]", help="The plan's file. --app needs none.")] = None,
    rule: Annotated[str | None, Option(metavar="NAME", help="Needed if the plan has several.")] = None,
    key: Annotated[
        list[str] | None, Option(metavar="VALUE", help="The key; or FIELD=VALUE, once for each of its fields.")
    ] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Explain the key's last record up to this time.")] = None,
    inputs: Inputs = None,
    order: Order = None,
    brokers: Brokers = None,
    overrides: Overrides = None,
    records: Annotated[int, Option(min=1, max=1000, metavar="N", help="Records of each stream to show.")] = 6,
    as_json: AsJson = False,
    start: Start = None,
    app: Annotated[str | None, Option(metavar="NAME", help="Tell what this app did.")] = None,
    warm_up: WarmUp = None,
    config: Config = None,
) -> None:
    """Show why a rule fired for a key at a time, or why not."""
    from tocsin.api.histories import Reading, open_history, topic_history
    from tocsin.api.plan_texts import PlanText
    from tocsin.backtest.explain.explanation import explain
    from tocsin.backtest.times import parse_moment, parse_period
    from tocsin.cli import explanations
    from tocsin.cli.progress import progress_bar

    period, reading = parse_period(start, None), Reading(brokers, app, warm_up, order=order, config=config)
    time = period.end if at is None else parse_moment(at, "--at")
    if app and (overrides or order):
        raise UsageError(f"--app tells what the app did, so it takes no {'--set' if overrides else '--order'}")
    with printing.summarised() as summary:
        with progress_bar() as bar:
            if app:
                from tocsin.backtest.explain.app import AppExplainer

                settings = load_settings(config, brokers=brokers, app=app)
                explainer = AppExplainer(*settings.open_app(), load_catalog(), settings.registry)
                question = explanations.ask(explainer.plan_with(rule), rule, key or [], time, records)
                files = input_files(question.plan, plan, inputs, settings)
                history = topic_history(settings, period, reading, bar)
                found = explainer.explain(question, history, files, summary, bar, exact=not (start or warm_up))
                found["notes"] += explanations.other_plan(plan, explainer.latest)
            elif plan:
                text = PlanText.load(plan, load_catalog())
                given = given_files([text.as_written], inputs, config)
                trial = text.trial(assignments(overrides, "--set"), given, config)
                question = explanations.ask(trial.plan, rule, key or [], time, records)
                with open_history([trial], period, reading, bar) as history:
                    found = explain(history, trial, question, summary)
            else:
                raise UsageError("give a PLAN to try on history, or --app NAME for what an app did")
        if as_json:
            printing.print_json([found])
        else:
            explanations.print_explanation(found)

"""`tocsin firings` prints an app's topic of firings."""

from typing import Annotated

from typer import Option

from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_settings


@with_settings
def firings(
    settings: Settings,
    follow: Annotated[bool, Option("--follow", help="Keep printing new ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print an app's committed firings."""
    from tocsin.kafka.records.listings import read_firings

    for found in read_firings(*settings.open_app(), follow):
        printing.print_firings(found, as_json)

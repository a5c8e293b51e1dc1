"""`tocsin firings`"""

from typing import Annotated

import typer

from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_settings


@with_settings
def firings(
    settings: Settings,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print an app's committed firings."""
    from tocsin.kafka.records.listings import read_firings

    for found in read_firings(*settings.open_app(), follow):
        printing.print_firings(found, as_json)

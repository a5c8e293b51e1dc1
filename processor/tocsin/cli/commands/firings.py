"""`tocsin firings`"""

from typing import Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_settings
from tocsin.cli.settings import Settings


@with_settings
def firings(
    settings: Settings,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print an app's committed firings."""
    from tocsin.kafka.listings import read_firings

    for found in read_firings(*settings.open_app(), follow):
        printing.print_firings(found, as_json)

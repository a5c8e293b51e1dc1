"""`tocsin firings` prints an app's topic of firings."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_app

if TYPE_CHECKING:
    from tocsin.api.app import App


@with_app
def firings(
    app: "App",
    follow: Annotated[bool, Option("--follow", help="Keep printing new ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print an app's committed firings."""
    for found in app.read_firings(follow):
        printing.print_firings(found, as_json)

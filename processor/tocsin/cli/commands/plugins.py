"""`tocsin plugins` lists the installed plugins."""

from dataclasses import asdict, replace

from tocsin.bootstrap.registry import installed, load_catalog, load_plugin
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson
from tocsin.common.errors import RunError


def plugins(as_json: AsJson = False) -> None:
    """List the installed plugins and what they offer."""
    for entry in installed():
        try:
            plugin = load_plugin(entry)
        except RunError:  # It is reported below, after those that work.
            continue
        offers = {kind: [item.name for item in items] for kind, items in plugin.offers.items() if items}
        heading = f"{plugin.name}  ({plugin.package} {plugin.version}, {plugin.file})"
        lines = [f"  {kind}: {', '.join(names)}" for kind, names in offers.items()]
        printing.print_result(as_json, asdict(replace(plugin, offers=offers)), heading, *lines)
    load_catalog()  # This raises for a plugin that fails to load, or for two that offer one name.

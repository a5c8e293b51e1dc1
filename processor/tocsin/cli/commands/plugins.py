"""`tocsin plugins`"""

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
        except RunError:  # Told of below, after those that work.
            continue
        offers = {kind: [item.name for item in items] for kind, items in plugin.offers.items() if items}
        if as_json:
            printing.print_json([asdict(replace(plugin, offers=offers))])
            continue
        print(printing.tame(f"{plugin.name}  ({plugin.package} {plugin.version}, {plugin.file})"))
        for kind, names in offers.items():
            print(printing.tame(f"  {kind}: {', '.join(names)}"), flush=True)
    load_catalog()

"""`tocsin plugins` lists the installed plugins."""

from contextlib import suppress
from dataclasses import asdict, replace

from tocsin.bootstrap.registry import added, installed, load_catalog, load_plugin, replacement
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson
from tocsin.common.errors import RunError


def plugins(as_json: AsJson = False) -> None:
    """List the plugins and what they offer."""
    loaded = []
    for entry in installed():
        with suppress(RunError):  # It is reported below, after those that work.
            loaded.append(load_plugin(entry))
    loaded += added()
    for plugin in loaded:
        offers = {kind: [item.name for item in items] for kind, items in plugin.offers.items() if items}
        package = f"{plugin.package} {plugin.version}, " if plugin.package else ""
        heading = f"{plugin.name}  ({package}{plugin.file})"
        lines = [f"  {kind}: {', '.join(names)}" for kind, names in offers.items()]
        items = ((kind, item) for kind, items in plugin.offers.items() for item in items)
        replaced = {item.name: by.name for kind, item in items if (by := replacement(plugin, kind, item, loaded))}
        lines += [f"  {name} is not used, since {other} has that name" for name, other in replaced.items()]
        printing.print_result(as_json, asdict(replace(plugin, offers=offers)) | {"replaced": replaced}, heading, *lines)
    load_catalog()  # This raises for a plugin that fails to load, or for two that offer one name.

"""Makes the HTTP address that a notice or a command gets for a dump."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from tocsin.files.dumps.store import Store


@dataclass(frozen=True)
class Links:
    """This says which kind of link each sink gets.

    A kind is "console", "signed", "none", or the address under which the dump store is served.
    """

    console: str = ""
    """This is the console's address, if it is set."""
    usual: str = "none"
    by_sink: Mapping[str, str] = field(default_factory=dict)

    def to(self, store: Store, app: str, path: str, sink: str | None) -> str | None:
        match self.by_sink.get(sink or "", self.usual):
            case "none":
                return None
            case "signed":
                return store.signed_link(path)
            case "console":
                return f"{self.console}/#dump?{urlencode({'path': path}, safe='/')}"
            case address:
                return f"{address}/{app}/{quote(path)}"

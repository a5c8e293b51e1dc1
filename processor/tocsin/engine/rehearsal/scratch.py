"""This module has the hash table of a rehearsal, which is filled and emptied for each batch."""

from tocsin.engine.state.key_index import release_all
from tocsin.engine.state.table import KeyTable


class ScratchTable(KeyTable):
    """No checkpoint ever saves this table, and its keys go all at once."""

    def clear(self) -> None:
        index = self.index
        if index.count:
            was_sparse = index.count * 8 < index.capacity
            release_all(index.records, index.count, self.width, index.parts)
            index.count = index.used = 0
            index.buckets.fill(0)
            if was_sparse:  # A backlog is over.
                self.trim()

"""This module ends episodes that a person has resolved by hand."""

from collections.abc import Container, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from tocsin.columns import Key
from tocsin.engine.task import Task
from tocsin.language.model.rules import Rule


class OpenEpisode(NamedTuple):
    id: str
    task: Task
    rule: Rule
    key: Key

    def resolve(self, reason: str) -> None:
        """Ends the episode as of the task's present. The rule starts over for the key, so a FOR has to run anew."""
        task = self.task
        slot = task.table.touch(task.table.slot_of[self.key])
        task.state.withdraw(self.rule, reason, slot, max(task.state.rules[self.rule].time_of(slot), task.present))
        task.state.lifetimes.review(self.key)


def find_episodes(tasks: Sequence[Task], ids: Container[str]) -> list[OpenEpisode]:
    """Returns the open episodes that have these ids, in the order of the ids, which a restore doesn't change."""
    return sorted(_found(tasks, ids), key=attrgetter("id"))


def _found(tasks: Sequence[Task], ids: Container[str]) -> Iterator[OpenEpisode]:
    for task in tasks:
        for rule, state in task.state.rules.items():
            for slot, episode in state.episodes.items():
                if (id := episode.opening.episode) in ids:
                    yield OpenEpisode(id, task, rule, task.table.keys[slot])

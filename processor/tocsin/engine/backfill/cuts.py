"""A cut says where a source or a shuffled task stood in one partition, so that another engine can stand there too."""

from collections.abc import Mapping

import msgspec

from tocsin.engine.engine import Engine
from tocsin.engine.groups.open_sessions import OpenSessions
from tocsin.engine.groups.open_windows import OpenWindows
from tocsin.engine.task import Task
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.ticks import Tick
from tocsin.language.analysis.state_parts import running_stages
from tocsin.language.model.plan import Plan


class TaskTime(msgspec.Struct, rename={"watermark": "clock"}):
    """One task's times at a cut."""

    watermark: int = NO_WATERMARK
    present: int = NO_WATERMARK
    limit: int = END_OF_TIME
    """No timer may fire past this time for now."""
    closed: dict[str, int] = {}
    """For each GROUP BY, the start of the first window that is not closed."""


class Cut(msgspec.Struct, rename={"watermark": "clock", "tasks": "spaces"}):
    offset: int = 0
    """For a source, the next offset of its topic."""
    watermark: int = NO_WATERMARK
    present: int = NO_WATERMARK
    tasks: dict[str, TaskTime] = {}
    taken: dict[str, list[tuple[int, int]]] = {}
    """For each root of a shuffled task: the last row of each sender that it has had. See `RowPlace`."""
    skipped_before: int | None = None
    """For a topic that the app begins to read here: the wall time before which it skips the records."""
    added: dict[int, int] = {}
    """In partition 0, during a rescaling: the next offsets of the topic's partitions that the state lacks."""


Cuts = Mapping[str, Cut]
"""The cuts of one partition, by origin."""


def origins_of(plan: Plan) -> list[str]:
    """Returns all that a partition's records come from: the sources, and then the shuffled tasks."""
    sources = [source.name for source in plan.sources if source.topic]
    return sources + [stage.task_name for stage in running_stages(plan) if stage.shuffled]


def tasks_of(engine: Engine, origin: str) -> list[Task]:
    return [task for task in engine.tasks if engine.plan.origins(task.stage)[0] == origin]


def cut_of(engine: Engine, origin: str, offset: int = 0) -> Cut:
    tasks = {task.name: _time_of(task) for task in tasks_of(engine, origin)}
    if source := engine.sources.get(origin):
        return Cut(offset, source.watermark, source.present, tasks)
    merge = engine.shuffle.merges[origin]
    return Cut(watermark=merge.watermark, tasks=tasks, taken=merge.last_rows)


def catch_up(engine: Engine, origin: str, cut: Cut) -> None:
    """Moves the origin's times on to those of the cut, and runs what is due. No time ever goes back."""
    if origin in engine.sources and cut.present > NO_WATERMARK:
        if engine.watermark(origin) is None and cut.watermark > NO_WATERMARK:
            engine.advance(origin, cut.watermark)
        engine.tick(Tick("idle", origin, cut.present))
    for task in tasks_of(engine, origin):
        if (time := cut.tasks.get(task.name)) and time.present > NO_WATERMARK:
            task.move_to(time.watermark)
            for windows in task.state.tumbling:
                if (start := time.closed.get(windows.name, NO_WATERMARK)) > windows.closed_before:
                    windows.close_to(windows.closes_at(start))
            for sessions in task.state.sessions:
                if (end := time.closed.get(sessions.name, NO_WATERMARK)) > sessions.closed_before:
                    sessions.close_to(end + sessions.sessions.grace)
            task.idle(max(task.present, time.present), origin)
            engine.shuffle.pass_on_time(task)


def _time_of(task: Task) -> TaskTime:
    groups: list[OpenWindows | OpenSessions] = [*task.state.tumbling, *task.state.sessions]
    closed = {each.name: each.closed_before for each in groups if each.closed_before > NO_WATERMARK}
    return TaskTime(task.watermark, task.present, task.timers.limit, closed)

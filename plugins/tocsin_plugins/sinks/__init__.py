"""Has the built-in sinks, which are where ALERT sends its notices. Each module without a leading `_` is one sink type.

To add a sink, copy `webhook.py` to a module that is named after the new type. Then:

1. Subclass `Sink`. `__init__` gets the table `[sinks.NAME]`, less the settings that all sinks have. It converts that to
   the module's `_Settings`, raises ValueError if it is wrong, and doesn't connect.
2. Write `send`, which may block. Return once the receiver has the notice, raise `Retry` if a later try may work, and
   raise `Reject` if none will. `Endpoint.post` does all three for HTTP. Order, retries, rate limits, silences and
   reminders need no code here. A notice may come twice after a crash, with the same `notice.id`.
3. Return a `SinkType` from `register_sinks`. Its name is what users write as `type = "TYPE"`. Tocsin won't start if
   another installed plugin has the same name, as `examples/plugin` has `file`. Set `concurrency` only if `send` is safe
   on several threads.
4. Add the module under `[project.entry-points.tocsin]` in `pyproject.toml`, and install the project again
   (`pip install -e .`) so that the entry point is found. `tocsin plugins` then lists it.
5. Test it in `tests/plugins/sinks/test_sinks.py`, whose `sink` makes one from its settings. `tocsin sinks test NAME`
   sends it a real notice.
6. Add it to the table of types in `docs/how-to/alerts.md`. `tests/manual` compares that row with `_Settings`, and
   expects a `timeout` there too.

A sink imports nothing of Tocsin but `tocsin.plugin`, whose docstrings have the whole contract. Sinks are loaded whether
or not they are used, so import a large library inside the method that needs it.
"""

"""Takes committed effects to the outside world: notices to sinks, commands to the shell, and dumps to their store.

A notice goes to its sink in these steps. Each comes where it does for the reason that follows it.

1. **Commit.** The worker numbers the firing's effects, and writes them to the outbox in the same transaction as the
   state (`outbox/cursors.py`). Nothing is sent before that, so nobody is paged for a firing that a crash takes back.
2. **Read.** The destination's thread reads them from its delivery queues, the most severe first (`outbox/reader.py`,
   `outbox/queues.py`). Each destination reads for itself, so a dead one delays no other.
3. **Line up.** The effect becomes a job, behind the earlier jobs of its key and rule (`scheduling/scheduler.py`). So an
   end never overtakes its start.
4. **Admit.** Once the job is first in its line, the delivery policy and then the rate limit may hold, revise, move or
   drop it (`scheduling/effects.py`, `policy/`). They are asked this late, and again after a failed try or a change, so
   that a silence also stops what waits already. The limit comes second, so that a muted alert uses none of it. A held
   alert is saved in the state, and comes back from there as a new job (`scheduling/follow_ups.py`).
5. **Commit for sending.** An alert that was held, or is under a rate limit, is saved as committed for sending, and
   waits for that commit (`Start` in `scheduling/effects.py`). Otherwise a crash could leave a delivered alert saved as
   held, and its end would be dropped.
6. **Send.** The most severe job whose key has none in flight (`scheduling/pending_jobs.py`) is tried
   (`sending/sender.py`), if the last commit's lease still holds. So a worker that has lost the partition stops sending.
   After a failure, `sending/attempts.py` sends the job back to step 4 or sets it aside.
7. **Settle.** The job writes its outcome to the state (`scheduling/state.py`) and only then moves the cursor
   (`outbox/cursor.py`). The next commit saves both. This is last, so a crash can repeat a notice but never lose one.

If an effect is for a route (`scheduling/routing.py`), or an update of a stored rule has given it another sink, step 4
*moves* it: the effect is written to the outbox again, and starts over at step 1. A hand-over in memory would not do.
The old sink's cursor may pass the effect only once it is safe elsewhere, and the new sink needs it in its own queue to
order and retry it, even after a crash.

Embedded runs have no outbox and no commits. `direct.py` queues their effects in memory, and joins at step 3.
`simulation.py` does the same for a backtest, on event time and with sinks that only count.
"""

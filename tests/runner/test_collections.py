"""Lists and maps on a live app."""

import time

import pytest

from tests.support.waiting import wait_for


@pytest.mark.long
def test_they_pass_a_shuffle_a_kill_and_a_replay(app, hook):
    app.plan(
        """DECLARE k STRING KEY, ts TIMESTAMP, groups STRING[], labels MAP STREAM s TOPIC '$APP.in' TIME ts
        SELECT labels['team'] AS team, groups, LAG(labels : 1) AS before STREAM teams FROM s PARTITION BY team
        RULE admin ON teams WHEN 'admin' IN groups EACH DO ALERT 'hook'
        MESSAGE '{groups} {before.site}', DUMP -1 TO 1""",
        partitions=2,
    )

    def send(key, groups, site):
        app.send([(key, {"ts": round(time.time() * 1000), "groups": groups, "labels": {"team": "db", "site": site}})])

    worker = app.start()
    send("a", ["admin"], "Köln")
    wait_for(lambda: hook.accepted, "the first alert")
    worker.kill()
    worker = app.start()
    send("b", ["dev", "admin"], "Oslo")
    wait_for(lambda: len({notice["id"] for notice in hook.accepted}) == 2, "the second alert")
    worker.stop()
    assert {notice["message"] for notice in hook.accepted} == {'["admin"] null', '["dev", "admin"] Köln'}
    assert "firings are those of the replay" in app.command("verify").output

"""When a commit is due."""

import pytest

from tocsin.runner.commit.policy import CommitPolicy, Pending

MIB = 2**20
CHANGES = Pending(has_changes=True)
ALERT = CHANGES._replace(is_urgent=True, is_caught_up=lambda: True)
FINISHED = CHANGES._replace(is_at_finish_line=True)

# Each case has the seconds that the last commit took, the seconds since its end, what waits, and the answer.
CASES = {
    "nothing has changed": (0.01, 60, Pending(), False),
    "the lease runs out": (0.01, 0, Pending(needs_lease=True), True),
    "changes, within a second": (0.01, 0.99, CHANGES, False),
    "changes, after a second": (0.01, 1, CHANGES, True),
    "changes, a second after a slow commit": (5, 1, CHANGES, True),
    "just under the weight": (0.01, 0, CHANGES._replace(weight=32 * MIB - 1), False),
    "at the weight": (0.01, 0, CHANGES._replace(weight=32 * MIB), True),
    "an alert when caught up": (0.01, 0.02, ALERT, True),
    "an alert, sooner than the last commit took": (0.3, 0.2, ALERT, False),
    "an alert under a backlog": (0.01, 0.9, ALERT._replace(is_caught_up=lambda: False), False),
    "caught up with no alert": (0.01, 0.9, ALERT._replace(is_urgent=False), False),
    "the finish line": (0.01, 0.06, FINISHED, True),
    "the finish line, within 50 ms": (0.01, 0.04, FINISHED, False),
    "the finish line, sooner than the last commit took": (0.3, 0.2, FINISHED, False),
}


@pytest.mark.parametrize(("took", "waited", "pending", "is_due"), CASES.values(), ids=CASES)
def test_when_a_commit_is_due(took, waited, pending, is_due):
    policy = CommitPolicy()
    policy.note_commit(100 - took, 100)
    assert policy.is_due(100 + waited, pending) == is_due


def test_a_hurried_policy_commits_the_next_change_at_once():
    policy = CommitPolicy()
    policy.note_commit(99, 100)
    policy.hurry()
    assert (policy.is_due(100, Pending()), policy.is_due(100, CHANGES)) == (False, True)

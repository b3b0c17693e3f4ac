"""Peers notice a lost node most of a minute before Kubernetes marks it."""

import pytest

from jobscribe.record.model import Outcome
from tests.diagnosis.test_explanation import after, attempt, why

CUT_OFF = {"ended": 400, "outcome": Outcome.INTERRUPTED, "reason": "RoundEnded"}


@pytest.mark.parametrize(
    ("marked", "fate", "cause"),
    [(145, {}, "NodeLost"), (200, {}, "ExitCode"), (145, CUT_OFF, "ExitCode")],
    ids=["silent before the peer failed", "silent only afterwards", "shipped to its end"],
)
def test_the_node_is_named_if_it_fell_silent_before_the_peer_failed(marked, fate, cause):
    on_node = attempt(1, disrupted=after(marked), disruption="NodeLost", **fate)

    answer = why([attempt(0, ended=100, exit_code=1), on_node], failed=False, workers=2, together=True)

    assert answer.cause == cause

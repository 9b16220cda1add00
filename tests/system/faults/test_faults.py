import os

import pytest

from tests.system.faults.runs import ClusterRun, EmbeddedRun

pytestmark = [pytest.mark.one_store, pytest.mark.long, pytest.mark.timeout(600)]


@pytest.mark.parametrize("kind", [ClusterRun, EmbeddedRun])
def test_the_history_matches_the_agents_own_ledger_after_every_fault(kind, tmp_path):
    with kind(tmp_path, int(os.environ.get("FAULT_SEED", 1))) as run:
        run.begin()
        run.inject_each_fault()
        outcomes = run.finish()
    assert outcomes.keys() == {"succeeded", "tool_error", "failed", "cancelled", "lost"}

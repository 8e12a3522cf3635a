"""The scenarios of cases/, each in a training loop that knows nothing of dpcheck. The labels are model-labelled."""

import pytest
from score import score

# The least shares of the faults, loss-weighting aside.
DP_FOUND, DP_NAMED = 0.90, 0.85
DDP_FOUND, DDP_NAMED = 0.80, 0.80  # two of its faults lie wholly in the loss


@pytest.mark.parametrize(("strategy", "found", "named"), [("dp", DP_FOUND, DP_NAMED), ("ddp", DDP_FOUND, DDP_NAMED)])
def test_faults_are_named_and_no_healthy_case_is_flagged(strategy, found, named):
    result = score(strategy=strategy)
    assert result.healthy and result.faults
    assert result.flagged == []
    assert result.found >= found * len(result.faults), str(result)
    assert result.named >= named * len(result.faults), str(result)

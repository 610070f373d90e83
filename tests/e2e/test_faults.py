"""One seed of each of the faults that `make soak` tries 500 times."""

import pytest

from support import survival
from support.faults import FAULTS, trial


@pytest.mark.usefixtures("network")
@pytest.mark.parametrize("seed", range(len(FAULTS)), ids=[fault.__name__ for fault in FAULTS])
def test_a_real_fault_leaves_a_true_status_and_no_process(seed):
    trial(seed)  # It holds the assertions.


@pytest.mark.parametrize("seed", [3, 14, 16])
def test_a_job_that_survives_two_faults_learns_the_right_weights(network, seed):
    survival.trial(seed)

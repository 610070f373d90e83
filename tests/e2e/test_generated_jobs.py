"""A few of the generated jobs, of which `make soak` runs 2,000."""

import pytest

from support import bare_jobs
from support.jobs import trial


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_job_ends_as_it_was_built_to(here, seed):
    trial(here, seed)  # It holds the assertions.


@pytest.mark.parametrize("seed", range(8))
def test_a_generated_job_ends_as_in_a_bare_shell(here, seed):
    bare_jobs.trial(here, seed)  # It holds the assertions.

import gc

import pytest
import torch
from hypothesis import settings

from firstspike._support.compile_notice import NOTICE
from firstspike.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# Each full collection searches all the objects of torch, Numba and the tests.
gc.set_threshold(20_000)
# Whether a test is the first to need a kernel must not show in what it prints.
NOTICE.seconds_left = 10**6


@pytest.fixture(autouse=True)
def _one_thread_and_a_fixed_seed():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def run(capsys):
    """Run the command in this process and return its exit status, standard output and standard error."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def float64_alone():
    """The test fails if a search turns to rational arithmetic without `exact=True`."""
    from referee import without_doubts

    with without_doubts():
        yield


@pytest.fixture
def lower_limit(monkeypatch):
    """A function that changes the default limits of one kind of geometric job."""
    from firstspike.regions._limits import CEILINGS

    def lower(job, cells=None, **fields):
        fields |= {"cells": cells, "signed_cells": cells} if cells else {}
        monkeypatch.setitem(CEILINGS, job, CEILINGS[job]._replace(**fields))

    return lower

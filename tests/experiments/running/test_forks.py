import multiprocessing
import os
from functools import partial
from pathlib import Path

import pytest

from experiments.support.forks import call_all
from support import wait_until


def meet(name, then=lambda: None):
    """Returns only once both calls have begun, so no one process can make the two."""
    Path(name).touch()
    wait_until(lambda: Path("a").exists() and Path("b").exists())
    then()
    return name, os.getpid()


def test_two_processes_share_the_calls_and_results_keep_their_order():
    (first, one), (second, other) = call_all([partial(meet, "a"), partial(meet, "b")], jobs=8)
    assert (first, second) == ("a", "b")
    assert one != other and os.getpid() in (one, other)


def test_the_call_of_a_process_that_dies_is_made_again():
    here = os.getpid()
    works = [partial(meet, name, lambda: os.getpid() == here or os._exit(1)) for name in "ab"]
    assert call_all(works, jobs=2) == [("a", here), ("b", here)]


def test_an_error_reaches_the_caller_once(capfd):
    with pytest.raises(ZeroDivisionError):
        call_all([partial(meet, name, lambda: 1 / 0) for name in "ab"], jobs=2)
    assert capfd.readouterr().err == ""


def test_a_worker_of_a_pool_does_the_work_itself():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        worker = pool.apply(os.getpid)
        assert pool.apply(call_all, ([os.getpid, os.getpid], 2)) == [worker, worker]

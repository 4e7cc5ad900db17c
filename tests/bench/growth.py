"""Times a job at a usual size and at ten times that, to show cliffs and time that outgrows it."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Work that takes longer than this many seconds is timed only once.
LONG = 0.5


class Job(NamedTuple):
    """`ours` and each of `peers` do the same work, and `digest` makes their results comparable.

    The first peer also checks our answer. It is left out of a run without peers.
    """

    ours: Callable
    peers: dict[str, Callable]
    digest: Callable = np.asarray


def timed(bench, work):
    """The result of `work()`, and its milliseconds."""
    with bench.alone():
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
    return result, 1e3 * (seconds if seconds > LONG else bench.wall(work, warm_up=0))


def measure(bench, case, job, smaller):
    """Returns our milliseconds. `smaller` has those of a tenth of the job, or None."""
    # This builds the kernels, and whatever an index builds for its first search.
    job.ours()
    answer, ours = timed(bench, job.ours)

    def checked(peer):
        def milliseconds():
            theirs, figure = timed(bench, peer)
            np.testing.assert_allclose(job.digest(answer), job.digest(theirs), 1e-4, err_msg=case)
            return figure

        return milliseconds

    note = f"{ours / smaller:.1f} times a tenth of it" if smaller else ""
    peers = {name: checked(peer) for name, peer in job.peers.items()}
    bench.report(case, "ms", ours, peers=peers, note=note)
    return ours


def run_jobs(bench, jobs):
    """Each of `jobs` is a name, a usual size, and a function from a size to a Job."""
    for name, usual, make in jobs:
        smaller = None
        for size in [max(usual // 100, 50)] if bench.quick else [usual, 10 * usual]:
            case = f"{name}, {size:,}" + ", tenfold" * (size > usual)
            if bench.wants(case):
                smaller = measure(bench, case, make(size), smaller)

"""Run independent trainings at once. A small network uses a core of its own far better than a share of several."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from threading import Event

import torch

from boildown.core.hardware import Hardware
from boildown.core.progress import Progress, announce, watch

_MOST_AT_ONCE = 6  # A tenth of an update is Python, which threads take in turns.
_SECONDS_BETWEEN_REPORTS = 0.1


def side_by_side[T](jobs: Sequence[Callable[[], T]], hardware: Hardware, stage: str = "Training") -> list[T]:
    """The jobs' results, in order. On a CPU several run at once, and divide torch's threads equally.

    Each job must have its own network and generator. Its result then does not depend on the others' timing.
    """
    threads = torch.get_num_threads()
    workers = min(len(jobs), threads, _MOST_AT_ONCE)
    if workers < 2 or hardware.device.type != "cpu":
        return [job() for job in jobs]
    done, stopped = [0.0] * len(jobs), Event()

    def run(number: int) -> T:
        def follow(progress: Progress) -> None:
            if stopped.is_set():  # A thread cannot be interrupted, so it leaves at its next report.
                raise CancelledError
            done[number] = max(done[number], progress.fraction or 0)

        torch.get_num_threads()  # A thread's first query resets its count, so that comes first.
        torch.set_num_threads(threads // workers)
        with watch(follow):
            result = jobs[number]()
        done[number] = 1
        return result

    pool = ThreadPoolExecutor(workers)
    try:
        waiting = futures = [pool.submit(run, number) for number in range(len(jobs))]
        while waiting:
            finished, unfinished = wait(waiting, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            waiting = list(unfinished)
            announce(stage, sum(done) / len(jobs), f"{len(jobs) - len(waiting)} of {len(jobs)} done")
        return [future.result() for future in futures]
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)

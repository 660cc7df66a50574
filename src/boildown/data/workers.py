"""Decode on every core."""

import ctypes
import multiprocessing
import os
import signal
import sys
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

_SET_PARENT_DEATH_SIGNAL = 1  # From linux/prctl.h.


def core_count() -> int:
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def decoding_pool(many_files: bool) -> Executor:
    """Small files spend most of their time in Python, where threads take turns, so they get processes.

    Only forked ones will do: any other kind starts slowly and runs the user's script again.
    """
    if many_files and sys.platform == "linux" and core_count() > 1 and not multiprocessing.current_process().daemon:
        return ProcessPoolExecutor(core_count(), multiprocessing.get_context("fork"), _follow_parent)
    return ThreadPoolExecutor(core_count())


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and die with it: an orphan would hold the cache's lock for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

"""Runs jobs here, in local processes or on a Dask cluster, and gives their rows as they finish."""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from functools import partial

from tilec.ir.errors import TilecError
from tilec.sweep.jobs import Job, Subject
from tilec.sweep.measure import measure
from tilec.sweep.rows import Row

_CONNECT_SECONDS = 10
_subjects: Sequence[Subject] = ()  # Of a local worker process.


def run_jobs(subjects: Sequence[Subject], jobs: Sequence[Job], processes: int, scheduler: str | None) -> Iterator[Row]:
    if scheduler is not None:
        yield from _on_cluster(subjects, jobs, scheduler)
    elif processes == 1 or len(jobs) < 2:
        yield from (measure(subjects[job.subject], job) for job in jobs)
    else:
        # Leaving a Pool ends its workers at once, so Ctrl-C does not wait for their solves.
        with multiprocessing.get_context("spawn").Pool(min(processes, len(jobs)), partial(_start, subjects)) as pool:
            yield from pool.imap_unordered(_in_process, jobs)


def _start(subjects: Sequence[Subject]) -> None:
    global _subjects
    _subjects = subjects
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _in_process(job: Job) -> Row:
    return measure(_subjects[job.subject], job)


def _on_worker(subject: Subject, job: Job) -> Row:
    from distributed import get_worker

    return measure(subject, job, str(get_worker().name))


def _on_cluster(subjects: Sequence[Subject], jobs: Sequence[Job], address: str) -> Iterator[Row]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise TilecError("--scheduler needs Dask; install tilec with its `cluster` extra") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise TilecError(f"--scheduler: cannot reach {address}: {error}; start one with `dask scheduler`") from None
    with client:
        try:
            shared = client.scatter(list(subjects), hash=False)
        except TimeoutError:
            raise TilecError(
                f"--scheduler: {address} has no workers; start some with `dask worker {address}`"
            ) from None
        futures = [client.submit(_on_worker, shared[job.subject], job, pure=False) for job in jobs]
        for _, row in as_completed(futures, with_results=True):
            yield row

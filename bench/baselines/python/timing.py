"""Times a job, with and without the cost of calling it from Python."""

import time

from adapter import Job

IDLE_CALL_COUNT = 16
RESOLUTION = 0.1  # A result below this fraction of the overhead is noise.


def time_calls(job: Job, call_count: int) -> float:
    """Returns the microseconds of `call_count` runs of `job`."""
    run, loop = job.run, range(call_count)
    start = time.perf_counter_ns()
    for _ in loop:
        run()
    return (time.perf_counter_ns() - start) / 1000


def time_calls_without_overhead(job: Job, idle_job: Job, call_count: int) -> float:
    """Subtracts the time of `idle_job`, which is measured anew so that both see the same CPU frequency."""
    time_calls(idle_job, IDLE_CALL_COUNT)  # warms up the interpreter
    overhead = time_calls(idle_job, IDLE_CALL_COUNT) / IDLE_CALL_COUNT * call_count * job.python_call_count
    return max(time_calls(job, call_count) - overhead, RESOLUTION * overhead)

"""Runs the converter many times in one child process, which may be of another Python version."""

import contextlib
import functools
import io
import json
import os
import resource
import subprocess
import sys

from nnk_convert.command import main

NEWEST_PYTHON = os.environ.get("NEWEST_PYTHON")
PYTHONS = {"this python": sys.executable} | ({"newest python": NEWEST_PYTHON} if NEWEST_PYTHON else {})
MAX_DATA_BYTES = 2 << 30  # A damaged size must not exhaust the machine's memory.


@functools.cache
def start_process(python):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen([python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def run_converter(python, *arguments):
    """Returns the exit status and the text of stderr."""
    process = start_process(python)
    process.stdin.write(json.dumps(list(map(str, arguments))).encode() + b"\n")
    process.stdin.flush()
    reply = process.stdout.readline()
    assert reply, f"the converter's process ended with status {process.wait()}"
    return json.loads(reply)


def serve_requests():
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))
    for line in sys.stdin:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            exit_status = main(json.loads(line))
        print(json.dumps([exit_status, errors.getvalue()]), flush=True)


if __name__ == "__main__":
    serve_requests()

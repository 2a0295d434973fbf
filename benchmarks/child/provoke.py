"""Runs each program of a JSON list as job.py, in a fork, and writes what it printed to N.log."""

import json
import os
import runpy
import sys
import traceback

import tvm  # noqa: F401  (Imported once, before the forks.)

for number, program in enumerate(json.load(sys.stdin)):
    with open("job.py", "w") as job:
        job.write(program)
    if not os.fork():
        os.dup2(os.open(f"{number}.log", os.O_WRONLY | os.O_CREAT), 2)
        try:
            runpy.run_path("job.py")
        except Exception:
            traceback.print_exc()
        sys.stderr.flush()
        os._exit(0)
    os.wait()

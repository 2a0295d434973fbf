"""What test_worker.py calls in a child."""

import importlib
import os
import subprocess
import sys
import time

from ....checks.child.channel import announce, send, show_stack_at_crash

STATE = []


def warm_up():
    print("warming up")
    STATE.append("warm")


def import_tvm():
    import tvm  # noqa: F401

    show_stack_at_crash()


def remember(word):
    print(word)
    STATE.append(word)
    return {"state": STATE, "input": sys.stdin.read()}


def fail(how):
    announce("failing", "about to fail")
    send(pid=subprocess.Popen(["sleep", "600"]).pid)
    print("last words")
    if how == "crash":
        os.kill(os.getpid(), 11)
    elif how == "hang":
        time.sleep(600)
    elif how == "exit":
        os._exit(0)
    raise ValueError(how)


def shout(source, destination):
    with open(source) as given, open(destination, "w") as made:
        made.write(given.read().upper())


def echo_in_noise(text):
    noise = subprocess.Popen(["yes", "noise"])
    send(text=text)
    noise.kill()


def load(module):
    importlib.import_module("tvmdoctor_child." + module)

"""The experiments themselves. They run in the examined interpreter, on Python 3.6 or newer.

An *action* is a function of the job that returns a few words on what it did, or raises. A stage
is a list of actions. `--save` copies the actions that ran into one flat script, so names are
unique across this package, and its modules import each other only as `from .module import name`.
"""

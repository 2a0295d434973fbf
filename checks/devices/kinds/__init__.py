"""One module for each kind of device, named as tvm.device names it.

Each has `ABSENT`, the rule for a missing device, and `offer(snapshot)`, None if nothing is known.
"""

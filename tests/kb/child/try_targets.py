"""Creates each target of the JSON list on standard input, and builds a kernel for a CPU's."""

import json
import os
import sys
import traceback

import tvm
from tvm import te

x = te.placeholder((8,), name="x")
kernel = te.create_prim_func([x, te.compute((8,), lambda i: x[i] + 1, name="y")])
for source in json.load(sys.stdin):
    print("\n=== target", flush=True)
    if os.fork() == 0:  # LLVM aborts on some.
        try:
            target = tvm.target.Target(eval(source))
            if target.kind.name == "llvm":
                tvm.build(kernel, target=target)
        except Exception:
            traceback.print_exc()
        os._exit(0)
    if os.wait()[1]:
        print("Aborted", flush=True)

"""Really load and call each library, and print whether that works. Each gets its own process."""

import json
import os
import shutil
import sys
import tempfile

import numpy
import tvm


def use(path):
    module = tvm.runtime.load_module(path)
    to_tensor = tvm.nd.array if hasattr(tvm, "nd") else tvm.runtime.tensor
    x, y = (to_tensor(numpy.ones(1024, "float32")) for _ in range(2))
    if "model" not in os.path.basename(path):
        module["square"](x, y)
    elif hasattr(tvm, "nd"):
        module["default"](tvm.cpu())["run"]()
    else:
        from tvm.runtime.vm import VirtualMachine

        VirtualMachine(module, tvm.cpu())["main"](x)


works = {}
for path in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as folder:  # Loading a .tar writes beside it.
        if os.fork() == 0:
            try:
                use(shutil.copy(path, folder))
                os._exit(0)
            except Exception as error:
                print(path, str(error).strip().splitlines()[-1], file=sys.stderr, flush=True)
            finally:
                os._exit(1)
        works[path] = os.wait()[1] == 0
print(json.dumps(works))

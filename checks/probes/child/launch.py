"""python launch.py PROBE: run one probe on the request.json of the working folder."""

import importlib
import importlib.util
import json
import os
import sys
import types

PACKAGE = "tvmdoctor_probes"


def main() -> None:
    # The probes' folder leaves the import path, so that none of its names shadows the user's.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = types.ModuleType(PACKAGE)
    package.__path__ = [here]
    sys.modules[PACKAGE] = package
    with open("request.json", encoding="utf-8") as file:
        request = json.load(file)

    usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    channel = importlib.import_module(PACKAGE + ".channel")
    module = importlib.import_module(PACKAGE + "." + sys.argv[1])
    sys.dont_write_bytecode = usual

    channel.open_channel(request["timeout"])
    control = request.get("control")
    if control and not importlib.util.find_spec(control):
        channel.send({"lacks": control})  # The tool's interpreter has it, and takes over.
    else:
        module.probe(request)
    if not getattr(module, "WATCHES_EXIT", False):
        os._exit(0)  # Unloading TVM takes time and shows nothing.


if __name__ == "__main__":
    main()

"""Reports the TVM version, and which of the modules named on the command line can be imported."""

import importlib.util
import json
import os
import sys


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except Exception:
        return False


def tell(**facts: object) -> None:
    with open(os.environ["TVMDOCTOR_RESULTS"], "a") as results:
        results.write(json.dumps(facts) + "\n")


def main() -> None:
    tell(started=True)
    sys.path.pop(0)  # This folder's files must not shadow the user's packages.
    import tvm

    tell(version=tvm.__version__, modules=list(filter(is_installed, sys.argv[1:])))


if __name__ == "__main__":
    main()

"""Prints which of the dotted names on stdin this TVM has, and the keywords that each takes."""

import importlib.util
import inspect
import json
import sys
import types
import warnings

UNLOADABLE = set()


class Undecidable(Exception):
    """The module is there, and needs a package or a backend that this environment lacks."""


def find(name):
    found, path = None, ""
    for part in name.split("."):
        path = (path + "." + part).lstrip(".")
        is_class = found is not None and not isinstance(found, types.ModuleType)
        if is_class or isinstance(getattr(found, part, None), types.ModuleType):
            found = getattr(found, part)
        else:
            found = member(found, path, part, last=path == name)
    return found


def member(module, path, part, last):
    if last and hasattr(module, part):
        return getattr(module, part)
    if module is None or hasattr(module, "__path__"):
        path = path if module is None else module.__name__ + "." + part
        if importlib.util.find_spec(path):
            return None if last and module is not None else load(path)
    return getattr(module, part)


def load(path):
    if path not in UNLOADABLE:
        try:
            return importlib.import_module(path)
        except Exception:
            UNLOADABLE.add(path)
    raise Undecidable


def keywords(function):
    """None if it takes any keyword, or its signature cannot be read."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [parameter.name for parameter in parameters]


def main():
    warnings.simplefilter("ignore")
    request = json.load(sys.stdin)
    answer = {"names": {}, "keywords": {}}
    for name in request["names"]:
        try:
            found = find(name)
        except AttributeError:
            answer["names"][name] = False
        except Undecidable:
            continue
        else:
            answer["names"][name] = True
            if name in request["functions"]:
                answer["keywords"][name] = keywords(found)
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main()

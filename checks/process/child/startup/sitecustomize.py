"""Python imports this as it starts, because `run` put this folder on PYTHONPATH.

It starts the capture, takes itself out of sight, and hands over to the job's own sitecustomize.
Any Python may read it, so its syntax is also that of Python 2.
"""

import os
import sys

_folder = os.path.dirname(__file__)
_this = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing holds.
_at = sys.path.index(_folder)
sys.path[:] = [_entry for _entry in sys.path if _entry != _folder]
sys.path_importer_cache.pop(_folder, None)

try:
    _was_set, _, _address = os.environ["TVMDOCTOR_CAPTURE"].partition(":")
    _ours = dict((_name, os.environ.pop(_name)) for _name in ("PYTHONPATH", "TVMDOCTOR_CAPTURE"))  # noqa: C402
    _entries = _ours["PYTHONPATH"].split(os.pathsep)
    if _was_set != "set" and len(_entries) > 1:
        # A script has written `dir:$PYTHONPATH`. Without us, that has an empty entry.
        _entries[_entries.index(_folder)] = ""
        if os.getcwd() not in sys.path:
            sys.path.insert(_at, os.getcwd())
    _entries = [_entry for _entry in _entries if _entry != _folder]
    if _entries or _was_set != "unset":
        os.environ["PYTHONPATH"] = os.pathsep.join(_entries)
    # Workers inherit these, though os.environ does not show them.
    for _name in _ours:
        os.putenv(_name, _ours[_name])

    if sys.hexversion >= 0x03060000:
        _path = os.path.join(os.path.dirname(_folder), "hook.py")
        _hook = {"__name__": "tvmdoctor_hook", "__file__": _path}
        _loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("hook", _path)
        exec(_loader.get_code("hook"), _hook)
        _hook["start"](_address)  # type: ignore[operator]
except Exception:
    pass

# If there is none, Python ignores the ImportError, as it would have without us.
__import__("sitecustomize")

"""Asking the examined TVM itself about names, where the tables may not know them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, convert

from tvmdoctor.checks.child.channel import LOADER
from tvmdoctor.checks.probes.questions import DEFAULT_TIMEOUT
from tvmdoctor.checks.process.runner import start_child

_MOST_WAITS = 5  # The whole probe may take this many times the limit of one import.


class InstalledTvm(NamedTuple):
    """An environment on this machine, as against a snapshot."""

    python: str
    folders: Sequence[Path] = ()  # Those of the scripts for which `import tvm` was resolved.
    timeout: float = DEFAULT_TIMEOUT


class Answer(Struct, frozen=True):
    """With neither `present` nor `missing`, the install could not tell."""

    present: bool = False
    keywords: list[str] | None = None  # All that it takes, if they can be listed.
    missing: str = ""  # The name, up to the first part that is not there.
    owner: str = ""  # The module or class that lacks that part.
    close: str = ""


class Answers(Struct):
    """What the installed TVM said about the names in the scripts."""

    names: dict[str, Answer] = {}
    pass_options: list[str] | None = None
    failure: str = ""  # How the probe ended, if it did not finish.

    def of(self, name: str) -> Answer:
        return self.names.get(name) or Answer()

    def has(self, name: str) -> bool | None:
        """For a name of the tables, `function(keyword=)` included. None if it is not known."""
        function, _, keyword = name.removesuffix("=)").rpartition("(")
        if name.endswith("=)"):
            accepted = self.of(function).keywords
            return None if accepted is None else keyword in accepted
        answer = self.of(name)
        return answer.present or (False if answer.missing else None)


def ask(
    install: InstalledTvm, names: Collection[str], scripts: Sequence[Path], version: str
) -> Answers:
    """One child answers for all scripts. `version` is that of the TVM that was examined."""
    request = {
        "names": sorted(names),
        "folders": [str(folder.absolute()) for folder in install.folders or [Path.cwd()]],
        "script_folders": sorted({str(path.absolute().parent) for path in scripts}),
    }
    limits = (install.timeout * _MOST_WAITS, install.timeout)
    with start_child([install.python, LOADER]) as child:
        reply = child.call("checks.probes.child.names", "probe", {"request": request}, *limits)
    if {"version": version} not in reply.messages:
        return Answers(failure="failed" if reply.status == "passed" else reply.status)
    answers = Answers(failure="" if reply.status == "passed" else reply.status)
    for message in reply.messages:
        if "name" in message:
            answers.names[message["name"]] = convert(message["answer"], Answer)
        answers.pass_options = message.get("pass_options", answers.pass_options)
    return answers

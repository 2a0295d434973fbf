"""Drafting a rule from the first unexplained error of a log."""

import json
import re
from pathlib import Path

from tvmdoctor.checks.logs.diagnosis import diagnose_files
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.patterns import required_literals
from tvmdoctor.kb.rule_files import RULE_ID

# Times, paths, quoted names, addresses and numbers differ from one user to the next.
_VARIABLE = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\S*[/\\]\S*|\b0x[0-9a-fA-F]+|\b\d[\d.:]*""")
_LEAD = re.compile(r"(?:\[[\d:]+\] \S+:\d+: |[\w.]+(?:Error|Exception): )*")
_LONGEST_MESSAGE = 160

_DRAFT = """\
title = "TODO: say what is wrong, in one line"
severity = "error"
references = []

[[match]]
text = {pattern}
# "tvm" if no other software prints this line.
wording = "generic"
# Remove this line once the cause is established.
confidence = "possible"

[[causes]]
text = "TODO: say why it happens."

[[fixes]]
text = "TODO: say what to do."

[[examples]]
origin = "run"
log = {example}

# Replace this with a real error that looks alike and has another cause.
[[near_misses]]
log = "RuntimeError: another error"
"""


def draft_rule(log: Path, rule_id: str, kb: KnowledgeBase) -> str:
    if not RULE_ID.fullmatch(rule_id):
        raise InputError(f"{rule_id} is not a rule id: use lower-case words and hyphens")
    if rule_id in kb:
        raise InputError(f"there is a rule {rule_id} already")
    diagnosis = diagnose_files([log], kb)
    if not diagnosis.unexplained:
        known = ", ".join(sorted({seen.rule for seen in diagnosis.observations}))
        raise InputError(f"{log}: " + (f"explained already, by {known}" if known else "no error"))
    error = diagnosis.unexplained[0].text
    return _DRAFT.format(pattern=_toml(_pattern(error, log)), example=_toml(error))


def _pattern(error: str, log: Path) -> str:
    lead = _LEAD.match(error)
    for message in (error[lead.end() :] if lead else error, error):
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE].rpartition(" ")[0]
        parts = [re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", p) for p in _VARIABLE.split(message)]
        pattern = ".*".join(filter(None, parts)).strip()
        try:
            required_literals(pattern)
        except ValueError:
            continue
        return pattern
    raise InputError(f"{log}: the error has too little fixed text to match on: {error}")


def _toml(text: str) -> str:
    if "'" not in text and text.isprintable():
        return f"'{text}'"
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

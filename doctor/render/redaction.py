"""Removing who and where from any output. It is applied once, at the output boundary.

Names and secrets are learned where their place gives them away (a home folder, a prompt, a
label), and then removed wherever else they stand. They are learned from whole lines and their
neighbours, so neither an excerpt nor a terminal's wrapping hides them from the patterns.
"""

import contextlib
import getpass
import ipaddress
import itertools
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

USER, HOST, ADDRESS, SECRET = "USER", "HOST", "ADDRESS", "SECRET"
_NAME = r"[^\s/\\:'\"`,;()<>\[\]{}|=*]{1,64}"
_SLASH = r"[\\/]{1,4}"
_HOMES = r"(?:home\d?|homes|[Uu]sers?|u|people|staff|students|faculty|guests)"
HOME = re.compile(
    rf"\b[A-Za-z]:{_SLASH}Users{_SLASH}(?P<spaced>{_NAME}(?: {_NAME}){{1,2}})(?=[\\/])"
    rf"|(?:[\\/](?:home\d?|homes|[Uu]sers){_SLASH}(?:(?!user\b){_HOMES}{_SLASH}|[a-z]/){{0,2}}"
    rf"|(?<![\w/])~(?=[a-z]\w+/))(?P<user>{_NAME})"
)
_LABEL = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
_HOST = rf"{_LABEL}(?:\.{_LABEL}){{0,8}}"
# What parts the words of a command, as typed or as a Python list.
_NEXT = r"(?:\\?['\"], \\?['\"]| {1,4}\\?['\"]?)"
_WORDS = rf"(?:{_NEXT}[^\s'\"]{{1,200}}){{0,12}}?{_NEXT}"
_VALUE = r"(?P<secret>(?<=')[^'\n]{3,}|(?<=\")[^\"\n]{3,}|[^\s'\"&]{3,})"
_SECRET_WORDS = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?"
    r"|(?:api|access|private|secret|account|license|licence)[_-]?key)"
)
_PATTERNS = (
    HOME.pattern,
    # A prompt, an e-mail address or an ssh destination; not a versioned symbol or a metric.
    rf"(?<![\w.+-])(?P<user>[A-Za-z][\w.+-]{{0,63}})@(?!GLIBC|CXXABI|GCC_|LLVM|plt|PLT|GOT|sha)"
    rf"(?P<host>(?=[A-Za-z]){_HOST})(?:(?<=\.[a-z]{{2}})|(?<=\.[a-z]{{3}})|(?=[: ] ?[~/\w]))",
    rf"://(?:(?P<secret>[^\s/@]{{1,300}})@)?(?P<host>{_HOST})",
    rf"\(['\"](?P<host>{_HOST})['\"], \d{{4,5}}\)",
    rf"(?<![\w./\\-])(?P<host>(?=[A-Za-z]){_HOST}):9[01]\d\d\b",
    rf"--(?:tracker|rpc|host(?:name)?)(?:=|{_NEXT})(?P<host>{_HOST})",
    rf"(?i)\b(?:\w{{1,20}}_)?(?:host_?name|computername|(?:tracker|rpc|server|proxy)_host)"
    rf"['\"]? ?[=:] ?['\"]?(?P<host>{_HOST})",
    rf"\bhost ?[= ] ?['\"](?P<host>{_HOST})['\"]",
    r"(?i)(?:\b(?:resolve|unknown) host(?:name)?:? |to resolve (?=')|srun: error: (?=\S+: task)"
    rf"|\bon (?:node|host) (?=[a-z-]+\d))['\"]?(?P<host>{_HOST})",
    rf"(?i)\bconnect(?:ion)? to (?:host )?(?P<host>{_HOST}) (?:port \d|closed)",
    r"\b(?P<host>(?:ip|ec2)(?:-\d{1,3}){4})\b",
    rf"\b(?:Linux|Darwin) (?P<host>(?=[A-Za-z]){_HOST}) \d+\.\d+\.\d",
    rf"(?<![\w.-])(?P<host>{_HOST}\.(?:internal|corp|lan|localdomain|intranet|com|net|org"
    r"|edu|gov|cn|de))(?![\w.(-])",
    rf"(?i)\b(?:user(?:_?name)?|logname|login)['\"]? ?= ?['\"]?(?P<user>{_NAME})",
    rf"--user(?:name)?(?:=|{_NEXT})(?P<user>[A-Za-z][\w.]{{2,63}})(?=:|{_NEXT}--?p)",
    r"pytest-of-(?P<user>\w{1,64})",
    r"(?P<secret>\b(?:gh[pousr]_|github_pat_|glpat-|glcbt-|hf_|xox[abprs]-|sk-|pypi-|npm_|AIza)"
    r"[\w-]{16,}|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b|\beyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]{8,})",
    # A line of a private key.
    r"(?m)(?<![\w+/])(?=[\w+/]{0,63}\d)(?!_Z)(?P<secret>[A-Za-z0-9+/]{64})(?<![0-9a-f]{64})$",
    # TVM has passes, keys and signatures of its own, so those words need more than a label.
    rf"(?:(?i:{_SECRET_WORDS}(?:_id)?|[?&]sig|[?&-]signature|\b(?:set-)?cookie"
    r"|\b(?:db|mysql|redis|smtp|ssh|ftp|proxy|admin|user)_?(?:pass|pwd?))"
    r"|\b[A-Z][A-Z\d_]{0,40}_(?:PASS|PWD?|KEY|AUTH|PAT))"
    rf"\\?['\"]? ?[=:] ?\\?['\"]?{_VALUE}",
    rf"(?i)(?<![\w-])--?[\w-]{{0,30}}(?:{_SECRET_WORDS}|auth){_NEXT}(?!-){_VALUE}",
    rf"(?i)\b(?:Bearer|Authorization['\"]?: ['\"]?(?:Basic|token)) {_VALUE}",
    rf"\b(?:curl|wget){_WORDS}(?:-[uU]|--(?:proxy-)?user)(?:=|{_NEXT})?"
    rf"(?P<user>[^\s:'\"]{{1,64}}):{_VALUE}",
    rf"\b(?:sshpass|mysql\w*|(?:docker|podman){_NEXT}login){_WORDS}-p{_NEXT}?{_VALUE}",
    r"(?P<address>\b(?:[0-9a-fA-F]{2}[:-]){5}[0-9a-fA-F]{2}\b|\bGPU-[0-9a-f-]{36}\b)",
    # Not a version such as ==12.1.3.1, v1.2.3.4 or libcublas.so.12.1.3.1.
    r"(?<![\d.v])(?<![=>]=)(?P<ip>(?:\d{1,3}\.){3}\d{1,3})(?!\d|\.\d|\.d(?:ist|ev)|\.post|-(?:py|cp))",
    r"(?<![\d-])(?<!\d_)(?P<ip>(?:10|172|192)([_-])\d{1,3}\2\d{1,3}\2\d{1,3})(?!\d)",
    r"(?<![A-Za-z\d:])(?=\w{0,4}:\w{0,4}:)(?P<ip>[0-9a-fA-F:]{6,39})(?![A-Za-z\d:])",
)
_COMPILED = [re.compile(pattern) for pattern in _PATTERNS]
_KINDS = {"user": USER, "spaced": USER, "host": HOST, "secret": SECRET}
_PUBLIC_HOSTS = re.compile(
    r"(?i)(?:[\w-]+\.)*(?:apache\.org|github\.com|mlc\.ai|llvm\.org|nvidia\.com|python\.org"
    r"|khronos\.org|android\.com|apple\.com|microsoft\.com|pytorch\.org|cmake\.org|huggingface\.co)"
)
T = TypeVar("T")
_NARROWEST_TERMINAL = 40
_NEW_MESSAGE = re.compile(r'Traceback \(|File "|[\w.]+(?:Error|Exception|Warning)\b|[A-Z]+[: ]')
_BESIDE_A_CUT = re.compile(r"(?<=\.\.\.)[\w+/-]{3,}|(?<![\w+/-])[\w+/-]{3,}(?=\.\.\.)")
# These identify nobody, and the report would be harder to read without them.
_COMMON = frozenset(
    "user users root admin ubuntu runner nvidia jetson pi tvm linux debian python build test host "
    "localhost docker server home none cuda llvm cpu gpu git rpc tracker main shared secret "
    "address opencl vulkan metal rocm android error warning info data model project dev "
    "true false null".split()
)
# Values that programs compare, which a user's name must not corrupt by coincidence.
_FIXED_KEYS = frozenset(("rule", "severity", "confidence", "status", "proof", "guesses", "phase"))


class PrivateSpan(NamedTuple):
    """A part of a text that must be hidden."""

    start: int
    end: int
    kind: str  # Also the word that replaces it.


def private_parts(text: str) -> Iterator[PrivateSpan]:
    for found in (found for pattern in _COMPILED for found in pattern.finditer(text)):
        for group, value in found.groupdict().items():
            if value and not _is_public(group, value):
                yield PrivateSpan(*found.span(group), _KINDS.get(group, ADDRESS))


def _is_public(group: str, value: str) -> bool:
    if group == "ip":
        try:
            address = ipaddress.ip_address(re.sub("[_-]", ".", value))
        except ValueError:
            return True
        return address.is_loopback or address.is_unspecified
    is_other = re.fullmatch(r"[\d.]+|.*\.(?:py|cc)", value)  # An address, or a source file.
    return group == "host" and bool(is_other or _PUBLIC_HOSTS.fullmatch(value))


class Redactor:
    """Learns names and secrets from `texts`, and removes them from any text."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._names: dict[str, str] = {}
        self._home = ""
        with contextlib.suppress(Exception):  # Containers may have no name for the user.
            self._home = str(Path.home())
        with contextlib.suppress(Exception):
            self._learn(getpass.getuser(), USER)
        self._learn(socket.gethostname(), HOST)
        for text in set(texts):
            for start, end, kind in private_parts(text):
                self._learn(text[start:end], kind)
            if "\n" in text:
                self._study_wrapped(text.split("\n"))
        names = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._known = re.compile(rf"(?i)(?<![^\W_])(?:{names})(?![^\W_])" if names else "(?!)")

    def _study_wrapped(self, lines: list[str]) -> None:
        """Learn the pieces of what a line break cut in two, or parted from its label."""
        for glue in ("", " "):
            ends = [glue if _may_go_on(*pair) else "\n" for pair in itertools.pairwise(lines)]
            pieces = [line + end for line, end in zip(lines, [*ends, ""], strict=True)]
            text, breaks = "".join(pieces), list(itertools.accumulate(map(len, pieces)))
            for start, end, kind in private_parts(text) if glue in ends else ():
                edges = [start, *(at for at in breaks if start < at < end), end]
                for low, high in [(start, end), *itertools.pairwise(edges)]:
                    self._learn(text[low:high], kind)

    def _learn(self, name: str, kind: str) -> None:
        name = name.strip(". ").lower()
        parts = name.split(".")[:1] if kind == HOST else re.split("[ :]", name)
        for part in {name, *([] if kind == ADDRESS else parts)} - _COMMON:
            is_number = part.isdigit() and (kind != SECRET or len(part) < 6)
            if len(part) >= 3 and not is_number and part != "www" and re.search(r"\w", part):
                self._names[part] = min(kind, self._names.get(part, kind))

    def redact(self, text: str) -> str:
        if len(self._home) > 1:
            text = re.sub(rf"(?<![\w/]){re.escape(self._home)}(?![\w.-])", "~", text)
        text = HOME.sub(_without_user, text)
        kept, position = [], 0
        for start, end, kind in sorted(private_parts(text)):
            if kind in (SECRET, ADDRESS):  # Names go by `_known`, which spares the common ones.
                kept += [text[position:start], kind] if start >= position else []
                position = max(position, end)
        text = "".join([*kept, text[position:]])
        text = self._known.sub(lambda found: self._names.get(found[0].lower(), USER), text)
        return _BESIDE_A_CUT.sub(self._without_piece, text) if "..." in text else text

    def _without_piece(self, found: re.Match[str]) -> str:
        piece = found[0].lower()
        return next((kind for name, kind in self._names.items() if piece in name), found[0])


def _may_go_on(line: str, following: str) -> bool:
    """A terminal's full lines are equally long, but for the indentation that we stripped."""
    is_full = len(line) >= max(_NARROWEST_TERMINAL, len(following) - 20)
    return is_full and not _NEW_MESSAGE.match(following)


def redact_data(data: T, context: Iterable[str] = ()) -> T:
    """Return a copy of a struct, or of plain data, with every string redacted.

    `context` is further text from which to learn names.
    """
    redactor = Redactor([*_strings(data), *context])
    redacted: T = _mapped(data, redactor)
    return redacted


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, msgspec.Struct):
        yield from _strings(msgspec.structs.astuple(data))
    elif isinstance(data, dict):
        yield from _strings(list(data.items()))
    elif isinstance(data, list | tuple):
        yield from (text for item in data for text in _strings(item))


def _mapped(data: Any, redactor: Redactor) -> Any:
    if isinstance(data, str):
        return redactor.redact(data)
    if isinstance(data, msgspec.Struct):
        fields = msgspec.structs.asdict(data).items()
        changes = {key: _mapped(value, redactor) for key, value in fields if key not in _FIXED_KEYS}
        return msgspec.structs.replace(data, **changes)
    if isinstance(data, dict):
        return {
            (key if str(key).isidentifier() else _mapped(key, redactor)): _mapped(value, redactor)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return type(data)(_mapped(item, redactor) for item in data)
    return data


def _without_user(found: re.Match[str]) -> str:
    group = "user" if found["user"] else "spaced"
    return found[0][: found.start(group) - found.start()] + USER

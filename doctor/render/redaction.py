"""Removing who and where from any output. It is applied once, at the output boundary.

Names are learned where their place gives them away (a home folder, a prompt, an address), and
then removed wherever else they stand.
"""

import contextlib
import getpass
import ipaddress
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

USER, HOST, ADDRESS, SECRET = "USER", "HOST", "ADDRESS", "SECRET"

_NAME = r"[^\s/\\:'\"`,;()<>\[\]{}|=*]{1,64}"
_HOME = re.compile(
    rf"\b[A-Za-z]:[\\/]{{1,4}}Users[\\/]{{1,4}}(?P<spaced>{_NAME}(?: {_NAME}){{1,2}})(?=[\\/])"
    rf"|(?:[\\/](?:home\d?|[Uu]sers)[\\/]{{1,4}}|(?<![\w/])~(?=[a-z]\w+/))(?P<user>{_NAME})"
)
_LABEL = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
_HOST_NAME = rf"{_LABEL}(?:\.{_LABEL}){{0,8}}"
_GIVEAWAYS = (
    _HOME,
    # A prompt, an e-mail address or an ssh destination; not a versioned symbol or a metric.
    re.compile(
        rf"(?<![\w.+-])(?P<user>[A-Za-z][\w.+-]{{0,63}})@(?!GLIBC|CXXABI|GCC_|LLVM|plt|PLT|GOT|sha)"
        rf"(?P<host>(?=[A-Za-z]){_HOST_NAME})"
        r"(?:(?<=\.[a-z]{2})|(?<=\.[a-z]{3})|(?=[: ] ?[~/\w]))"
    ),
    re.compile(rf"://(?:[^\s/@]{{1,300}}@)?(?P<host>{_HOST_NAME})"),
    re.compile(rf"\(['\"](?P<host>{_HOST_NAME})['\"], \d{{4,5}}\)"),
    re.compile(rf"(?<![\w./\\-])(?P<host>(?=[A-Za-z]){_HOST_NAME}):9[01]\d\d\b"),
    re.compile(rf"--(?:tracker|rpc|host)[= ](?P<host>{_HOST_NAME})"),
    re.compile(
        rf"(?i)\b(?:\w{{1,20}}_)?(?:host_?name|computername|(?:tracker|rpc|server|proxy)_host)"
        rf"['\"]? ?[=:] ?['\"]?(?P<host>{_HOST_NAME})"
    ),
    re.compile(rf"\bhost ?[= ] ?['\"](?P<host>{_HOST_NAME})['\"]"),
    re.compile(rf"\b(?:Linux|Darwin) (?P<host>(?=[A-Za-z]){_HOST_NAME}) \d+\.\d+\.\d"),
    re.compile(
        rf"(?<![\w.-])(?P<host>{_HOST_NAME}\.(?:internal|corp|lan|localdomain|intranet|com|net|org"
        r"|edu|gov|cn|de))(?![\w.(-])"
    ),
    re.compile(rf"(?i)\b(?:user(?:_?name)?|logname|login)['\"]? ?= ?['\"]?(?P<user>{_NAME})"),
    re.compile(r"pytest-of-(?P<user>\w{1,64})"),
)
_SECRETS = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|glcbt-|hf_|xox[abprs]-|sk-|pypi-|npm_|AIza)[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b|\beyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]{8,}"
    r"|(?<![\w+/])(?=[\w+/]{0,63}\d)(?!_Z)[A-Za-z0-9+/]{64}(?![\w+/])(?<![0-9a-f]{64})$"
)
_LABELLED_SECRET = re.compile(
    r"(?i)((?:token|secret|passw(?:or)?d|passphrase|credentials?"
    r"|(?:api|access|private|secret)[_-]?key"
    r"|[?&]sig(?:nature)?)(?:_id)?\\?['\"]? ?[=:] ?\\?['\"]?|--(?:token|password|api-key) "
    r"|\b(?:Bearer|Authorization: (?:Basic|token)) )"
    r"(?:(?<=')[^']{3,}|(?<=\")[^\"]{3,}|[^\s'\"&]{3,})"
)
_URL_LOGIN = re.compile(r"(?<=://)[^\s/@]{1,300}@")
_IPV4 = re.compile(r"(?<![\w.])(?<![=>]=)(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\w)")
_IPV6 = re.compile(r"(?<![\w:])(?=\w{0,4}:\w{0,4}:)[0-9a-fA-F:]{6,39}(?![\w:])")
_MAC = re.compile(r"\b(?:[0-9a-fA-F]{2}[:-]){5}[0-9a-fA-F]{2}\b|\bGPU-[0-9a-f-]{36}\b")

# These identify nobody, and the report would be harder to read without them.
_COMMON = frozenset(
    "user users root admin ubuntu runner nvidia jetson pi tvm linux debian python build test host "
    "localhost docker server home none cuda llvm cpu gpu git rpc tracker main shared secret "
    "address opencl vulkan metal rocm android error warning info data model project dev".split()
)
_PUBLIC_HOSTS = re.compile(
    r"(?i)(?:[\w-]+\.)*(?:apache\.org|github\.com|mlc\.ai|llvm\.org|nvidia\.com|python\.org"
    r"|khronos\.org|android\.com|apple\.com|microsoft\.com|pytorch\.org|cmake\.org|huggingface\.co)"
)
# Values that programs compare, which a user's name must not corrupt by coincidence.
_FIXED_KEYS = frozenset(("rule", "severity", "confidence", "status", "proof", "guesses"))


class Redactor:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._names: dict[str, str] = {}
        self._home = ""
        with contextlib.suppress(Exception):  # Containers may have no name for the user.
            self._home = str(Path.home())
        with contextlib.suppress(Exception):
            self._learn(getpass.getuser(), USER)
        self._learn(socket.gethostname(), HOST)
        self.study(texts)

    def study(self, texts: Iterable[str]) -> None:
        for text in texts:
            for found in (found for pattern in _GIVEAWAYS for found in pattern.finditer(text)):
                for group, name in found.groupdict().items():
                    self._learn(name or "", HOST if group == "host" else USER)
        names = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._known = re.compile(rf"(?i)(?<![^\W_])(?:{names})(?![^\W_])" if names else "(?!)")

    def _learn(self, name: str, kind: str) -> None:
        name = name.rstrip(".").lower()
        if _PUBLIC_HOSTS.fullmatch(name) or _IPV4.fullmatch(name) or name.endswith((".py", ".cc")):
            return
        parts = name.split(".")[:1] if kind == HOST else name.split(" ")
        for part in {name, *parts} - _COMMON:
            if len(part) >= 3 and not part.isdigit() and part != "www":
                self._names.setdefault(part, kind)

    def redact(self, text: str) -> str:
        text = _URL_LOGIN.sub(f"{SECRET}@", text)
        text = _LABELLED_SECRET.sub(rf"\1{SECRET}", _SECRETS.sub(SECRET, text))
        if len(self._home) > 1:
            text = re.sub(rf"(?<![\w/]){re.escape(self._home)}(?![\w.-])", "~", text)
        text = _HOME.sub(_without_user, text)
        text = _IPV4.sub(_without_address, _IPV6.sub(_without_address, _MAC.sub(ADDRESS, text)))
        return self._known.sub(lambda found: self._names.get(found[0].lower(), USER), text)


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


def _without_address(found: re.Match[str]) -> str:
    try:
        address = ipaddress.ip_address(found[0])
    except ValueError:
        return found[0]
    return found[0] if address.is_loopback or address.is_unspecified else ADDRESS

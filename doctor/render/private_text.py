"""Finding the user names, hosts, addresses and secrets that a text gives away."""

import ipaddress
import re
from collections.abc import Iterator
from typing import NamedTuple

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


class Private(NamedTuple):
    start: int
    end: int
    kind: str  # Also the word that replaces it.


def private_parts(text: str) -> Iterator[Private]:
    for found in (found for pattern in _COMPILED for found in pattern.finditer(text)):
        for group, value in found.groupdict().items():
            if value and not _is_public(group, value):
                yield Private(*found.span(group), _KINDS.get(group, ADDRESS))


def _is_public(group: str, value: str) -> bool:
    if group == "ip":
        try:
            address = ipaddress.ip_address(re.sub("[_-]", ".", value))
        except ValueError:
            return True
        return address.is_loopback or address.is_unspecified
    is_other = re.fullmatch(r"[\d.]+|.*\.(?:py|cc)", value)  # An address, or a source file.
    return group == "host" and bool(is_other or _PUBLIC_HOSTS.fullmatch(value))

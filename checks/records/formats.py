"""The formats of TVM's record files: how a line starts, and what a whole one holds."""

import binascii
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Any, Literal, NamedTuple

from msgspec import DecodeError, Raw, Struct, json

AUTOTVM, AUTO_SCHEDULER, METASCHEDULE = "autotvm", "auto-scheduler", "metaschedule"
TUNER_NAMES = {
    AUTOTVM: "AutoTVM",
    AUTO_SCHEDULER: "the auto-scheduler",
    METASCHEDULE: "MetaSchedule",
}
# MetaSchedule stores no error number, only this time.
FAILED_SECONDS = 1e10
NO_ERROR_NUMBER = -1
EMPTY_SCHEDULE = -2

# What a parser raises for anything but a whole record. UnicodeDecodeError is a ValueError.
NOT_A_RECORD = (DecodeError, ValueError, RecursionError)
_GET_BLOCK = re.compile(rb'\["GetS?Block", ?\[\], ?\["([\w.]+)"[^\]]*\], ?\["(\w+)"')
_TILING = re.compile(rb'\["Annotate", ?\["(\w+)".*"meta_schedule\.tiling_structure"')
_HEAVY = re.compile(r"(?i)conv(?!ert)|matmul|gemm|dense|pool|softmax|norm|attention|_red$|sum")
_PREPARING = re.compile(
    r"(?i)^root$|pad|(?<![a-z])(un)?pack|dilate|_vec$|reindex|layout|cast|reshape|transpose"
    r"|dequant|decode|(global|shared|local|init)$"
)


class Task(Struct, eq=False, kw_only=True):
    """One workload on one target. A parser makes each once, so tasks compare by identity."""

    target: str
    name: str
    arguments: list[Any]
    workload: str  # The key under which the tuner looks for it, as compact JSON.
    old_format: bool = False  # AutoTVM's 0.1.
    index: int = -1  # MetaSchedule: the workload's place in the workload file.
    block: str | None = None  # MetaSchedule: the first block that the schedule names.
    operation: str | None = None  # MetaSchedule: the block that does the main work.


class Workload(Struct, kw_only=True):
    """A line of MetaSchedule's workload file."""

    structural_hash: str
    checksum: tuple[int, int]
    tvm_version: str | None
    strings: frozenset[str]
    numbers: frozenset[int]


# The task, the error number (0 for a valid measurement) and the mean time in seconds.
Measurement = tuple[Task, int, float]
Parser = Callable[[bytes], Measurement | Workload]


class RecordFormat(NamedTuple):
    """How to find and parse the lines of one kind of file."""

    tuner: str
    start: re.Pattern[bytes]  # Matches where a record starts, and nowhere inside one.
    new_parser: Callable[[], Parser]


def compact(value: Any) -> str:
    return json.encode(value).decode()


class _Row(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    pass


class _Result(_Row):
    costs: tuple[float, ...]
    error: int
    all_cost: Raw
    timestamp: Raw


class _Knob(_Row):
    name: Raw
    kind: Literal["sp", "re", "an", "ot"]
    value: Raw


class _Config(Struct, gc=False):
    index: Raw
    code_hash: Raw
    entity: tuple[_Knob, ...]


class _AutoTvmRecord(Struct, gc=False):
    input: Raw
    config: _Config
    result: _Result


class _OldAutoTvmRecord(Struct, gc=False):
    i: tuple[str, str, Raw, Raw, Raw, dict[str, Raw]]
    r: _Result
    v: float


class _Interned:
    """Tasks by the bytes that spell them. Decoding each spelling once is most of the speed."""

    def __init__(self) -> None:
        self.by_spelling: dict[object, Task] = {}
        self._by_meaning: dict[tuple[str, str, bool], Task] = {}

    def add(self, spelling: object, task: Task) -> Task:
        meaning = (task.target, task.workload, task.old_format)
        self.by_spelling[spelling] = task = self._by_meaning.setdefault(meaning, task)
        return task


def _autotvm_parser() -> Parser:
    decode, decode_old = json.Decoder(_AutoTvmRecord).decode, json.Decoder(_OldAutoTvmRecord).decode
    tasks = _Interned()
    known = tasks.by_spelling.get

    def new_task(spelling: bytes) -> Task:
        target, name, arguments, _ = json.decode(spelling, type=tuple[str, str, list[Any], Raw])
        workload = compact([name, *arguments])
        return tasks.add(
            spelling, Task(target=target, name=name, arguments=arguments, workload=workload)
        )

    def parse_old(line: bytes) -> tuple[Task, _Result]:
        record = decode_old(line)
        if record.v != 0.1:
            raise ValueError("not format 0.1")
        target, name, arguments, _, workload, _ = record.i
        spelling = (target, name, bytes(arguments))
        task = known(spelling) or tasks.add(
            spelling,
            Task(
                target=target,
                name=name,
                arguments=json.decode(arguments, type=list[Any]),
                workload=compact(json.decode(workload) or [name, *json.decode(arguments)]),
                old_format=True,
            ),
        )
        return task, record.r

    def parse(line: bytes) -> Measurement:
        try:
            record = decode(line)
        except DecodeError:
            task, result = parse_old(line)
        else:
            spelling, result = bytes(record.input), record.result
            task = known(spelling) or new_task(spelling)
        costs = result.costs
        return task, result.error, sum(costs) / len(costs) if costs else inf

    return parse


class _AutoSchedulerRecord(Struct, gc=False, forbid_unknown_fields=True):
    i: tuple[Raw, tuple[tuple[()], tuple[Raw, ...]]]
    r: _Result
    v: str = ""


class _SearchTask(Struct, array_like=True):
    workload_key: str
    target: str


def split_workload_key(key: str) -> list[Any]:
    """An auto-scheduler key is the name or hash of a computation, and then its arguments."""
    try:
        parts = json.decode(key)
    except NOT_A_RECORD:
        return [key]
    return parts if isinstance(parts, list) and parts else [key]


def flat_workload(parts: list[Any]) -> str:
    """The auto-scheduler compares keys with their shapes flattened, as it once wrote them."""

    def flatten(items: list[Any]) -> list[Any]:
        return [leaf for it in items for leaf in (flatten(it) if isinstance(it, list) else [it])]

    return compact(flatten(parts))


def _auto_scheduler_parser() -> Parser:
    decode = json.Decoder(_AutoSchedulerRecord).decode
    tasks = _Interned()

    def new_task(spelling: bytes) -> Task:
        search = json.decode(spelling, type=_SearchTask)
        key = split_workload_key(search.workload_key)
        task = Task(
            target=search.target, name=str(key[0]), arguments=key[1:], workload=flat_workload(key)
        )
        return tasks.add(spelling, task)

    def parse(line: bytes) -> Measurement:
        record = decode(line)
        spelling, costs = bytes(record.i[0]), record.r.costs
        task = tasks.by_spelling.get(spelling) or new_task(spelling)
        return task, record.r.error, sum(costs) / len(costs) if costs else inf

    return parse


class _TuningRecord(_Row):
    trace: tuple[tuple[Raw, ...], Raw]
    seconds: tuple[float, ...] | None
    target: Raw
    arguments: Raw


def _metaschedule_parser() -> Parser:
    decode = json.Decoder(tuple[int, _TuningRecord]).decode
    tasks = _Interned()

    def new_task(spelling: tuple[int, bytes], record: _TuningRecord) -> Task:
        target = json.decode(record.target, type=dict[str, Any] | None)
        tensors = json.decode(record.arguments, type=list[tuple[str, str, list[Any]]] | None)
        blocks = blocks_of(map(bytes, record.trace[0]))
        task = Task(
            target=compact(dict(sorted(target.items()))) if target else "",
            name=f"workload {spelling[0]}",
            arguments=[[tag, shape, dtype] for tag, dtype, shape in tensors or ()],
            workload=str(spelling[0]),
            index=spelling[0],
            block=blocks[0].name if blocks else None,
            operation=main_operation(blocks),
        )
        return tasks.add(spelling, task)

    def parse(line: bytes) -> Measurement:
        index, record = decode(line)
        spelling, costs = (index, bytes(record.target)), record.seconds
        task = tasks.by_spelling.get(spelling) or new_task(spelling, record)
        if not costs or min(costs) >= FAILED_SECONDS:
            return task, NO_ERROR_NUMBER, inf
        steps = record.trace[0]
        if not steps or bytes(steps[0]).startswith(b'["EnterPostproc"'):
            return task, EMPTY_SCHEDULE, inf
        return task, 0, sum(costs) / len(costs)

    return parse


_STRING = re.compile(rb': ?"([\w.]{1,200})"')
_NUMBER = re.compile(rb'"(?:value|data)": ?"?(\d{1,18})\b')
_VERSION = re.compile(rb'"tvm_version": ?"([\w.+-]{1,40})"')
_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="


def _parse_workload(line: bytes) -> Workload:
    structural_hash, text = json.decode(line, type=tuple[str, str])
    encoded = text.encode()
    if not structural_hash.lstrip("-").isdigit() or encoded.translate(None, _BASE64_ALPHABET):
        raise ValueError("not a workload")
    # The module's JSON follows its length, so a missing stretch shows.
    payload = binascii.a2b_base64(encoded)
    module = payload[8:]
    if not module or int.from_bytes(payload[:8], "little") != len(module):
        raise ValueError("the module is not whole")
    version = _VERSION.search(module)
    return Workload(
        structural_hash=structural_hash,
        checksum=(len(module), zlib.crc32(module)),
        tvm_version=version[1].decode() if version else None,
        strings=frozenset(word.decode() for word in _STRING.findall(module)),
        numbers=frozenset(map(int, _NUMBER.findall(module))),
    )


# Python 2 and 3.5 wrote a record's keys in any order.
_OBJECT_START = re.compile(
    rb'\{\s*"(?:(?:input|result|i|r)"\s*:\s*\[|config"\s*:\s*\{|(?:tvm_version|version|v)"\s*:)'
)
AUTOTVM_LOG = RecordFormat(AUTOTVM, _OBJECT_START, _autotvm_parser)
AUTO_SCHEDULER_LOG = RecordFormat(AUTO_SCHEDULER, _OBJECT_START, _auto_scheduler_parser)
TUNING_RECORDS = RecordFormat(METASCHEDULE, re.compile(rb"\[-?\d+, ?\[\[\["), _metaschedule_parser)
WORKLOADS = RecordFormat(
    METASCHEDULE, re.compile(rb'\["-?\d+", ?"(?=[\w+/]{12})'), lambda: _parse_workload
)
FORMATS = (AUTOTVM_LOG, AUTO_SCHEDULER_LOG, TUNING_RECORDS, WORKLOADS)

# A target, then three pickles in base64. Python 3's start with "gA", Python 2's with "K" or "Y".
PICKLED = re.compile(rb"^[a-z][^\t\n]*(?:\t(?:gA|K|Y)[A-Za-z0-9+/]{16,}={0,2}){3}(?:\t|\r?$)", re.M)


class Block(NamedTuple):
    """A block that a MetaSchedule trace names. A database keeps no other name for a task."""

    name: str
    is_tiled: bool  # MetaSchedule tiles the blocks that reuse data, such as a convolution.


def blocks_of(instructions: Iterable[bytes]) -> list[Block]:
    names, tiled = {}, set()
    for instruction in instructions:
        if found := _GET_BLOCK.match(instruction):
            names[found[2]] = found[1].decode()
        elif found := _TILING.match(instruction):
            tiled.add(found[1])
    return [Block(name, handle in tiled) for handle, name in names.items()]


def main_operation(blocks: Sequence[Block]) -> str | None:
    """Blocks come in the order in which they run, so padding comes before its convolution."""

    def rank(block: Block) -> tuple[bool, bool, bool]:
        return block.is_tiled, not _PREPARING.search(block.name), bool(_HEAVY.search(block.name))

    return max(blocks, key=rank).name if blocks else None

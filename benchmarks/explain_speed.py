"""`explain` beside a bare Python start and beside grep. Linux; needs 2.5 GB of temporary space.

Run: python -m benchmarks.explain_speed
"""

import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import TVMDOCTOR, machine, side_by_side
from tvmdoctor.checks.logs.scan.index import Index
from tvmdoctor.kb.base import KnowledgeBase

SMALL_LOG = Path(__file__).parents[1] / "examples" / "record-file-damaged.log"
MEGABYTE = 1_000_000
WORDS = "conv2d dense pool softmax relu codegen schedule lower fuse layout vm rpc pass".split()


def tuning_and_build(dice: random.Random) -> str:
    """A stretch of a long, mostly healthy job. One trial in ten fails, as is usual."""
    n, name = dice.randrange, "_".join(dice.sample(WORDS, 2))
    stamp = f"2025-03-{n(10, 28)} {n(10, 24)}:{n(10, 60)}:{n(10, 60)}"
    config = f"[('tile_ic', [-1, {n(64)}]), ('tile_oc', [-1, {n(64)}]), ('unroll_kw', False)]"
    speed, error = (f"{n(1, 900)}.{n(10, 99)}", 0) if n(10) else ("0.00", 7)
    costs = "TimeoutError()" if error else f"0.00{n(10**9)}"
    shape = f"('TENSOR', (1, {n(512)}, {n(224)}, {n(224)}), 'float32')"
    lines = [
        f"[{n(100):3}%] Building CXX object CMakeFiles/tvm_objs.dir/src/relay/{name}.cc.o\n",
        f"\r[Task {n(1, 25):2}/25]  Current/Best: {speed:>7}/ 912.40 GFLOPS | "
        f"Progress: ({n(1000)}/1000) | {n(4000)}.{n(10, 99)} s\n",
        f"DEBUG:autotvm:No: {n(1000)}\tGFLOPS: {speed}/912.40\t"
        f"result: MeasureResult(costs=({costs},),"
        f" error_no={error}, all_cost={n(9)}.{n(10**6)}, timestamp={n(10**9)}.5)\t{config},None\n",
        f'{stamp} [INFO] [task_scheduler.cc:195] TaskScheduler picks Task #{n(30)}: "{name}"\n',
        f"{stamp} [DEBUG] XGB iter {n(200):3}: tr-p-rmse: 0.{n(10**6)}\ttr-rmse: 0.{n(10**6)}\n",
        f"{stamp}.{n(100, 999)} INFO connected from ('127.0.0.1', {n(30000, 60000)})\n",
        f"{n(30):3} | fused_{name} | {n(10**8)} | 1 | {n(900)}.{n(9999)} | {n(2000)} | \n",
    ]
    if not n(100):
        lines.append(f"Task(func_name={name}.x86, args=({shape}, {shape}), kwargs={{}})\n")
    if not n(200):
        lines.append(f"/src/tvm/{name}.cc:{n(900)}:5: warning: unused variable 'x' [-Wunused]\n")
    if not n(1000):
        lines.append(fallback(dice))
    return "".join(lines)


def fallback(dice: random.Random) -> str:
    n, name = dice.randrange, "_".join(dice.sample(WORDS, 2))
    return (
        f"WARNING:autotvm:Cannot find config for target=llvm -keys=cpu, workload=('{name}.x86', "
        f"('TENSOR', (1, {n(512)}, {n(224)}, {n(224)}), 'float32')). A fallback configuration is "
        "used, which may bring great performance regression.\n"
    )


def matching_line(dice: random.Random) -> str:
    n = dice.randrange
    return dice.choice(
        [
            fallback(dice),
            f"ModuleNotFoundError: No module named 'tvm' (worker {n(10**4)})\n",
            f"[{n(10, 24)}:{n(10, 60)}:00] src/runtime/cuda/cuda_device_api.cc:{n(200)}: Check "
            "failed: (e == cudaSuccess) is false: CUDA: out of memory\n",
            f"TVMError: Assert fail: (dev_type == 4), argument {n(99)} device_type need to be 4\n",
        ]
    )


def write_log(path: Path, megabytes: int, stretch: Callable[[random.Random], str]) -> Path:
    dice, blocks = random.Random(0), []
    for _ in range(10):
        parts, size = [], 0
        while size < MEGABYTE:
            parts.append(stretch(dice))
            size += len(parts[-1])
        blocks.append("".join(parts).encode())
    with path.open("wb") as file:
        for number in range(megabytes):
            file.write(blocks[number % len(blocks)])
            if number == megabytes // 2:
                file.write(SMALL_LOG.read_bytes())
    return path


def main() -> None:
    kb = KnowledgeBase()
    print(f"{machine()}; {len(list(kb))} rules")
    bare_start = [sys.executable, "-c", "import typer, rich.console"]
    ours, bare = side_by_side([TVMDOCTOR, "explain", SMALL_LOG], bare_start, rounds=21)
    print(f"small log: {ours.seconds:.3f} s, {ours.seconds / bare.seconds:.2f} x a bare start")
    with tempfile.TemporaryDirectory() as name:
        literals = Path(name, "literals")
        telling = [literal for literal in Index(kb).literals if len(literal) >= 12]
        literals.write_text("\n".join(random.Random(0).sample(telling, 300)) + "\n")
        usual = write_log(Path(name, "usual.log"), 200, tuning_and_build)
        dense = write_log(Path(name, "dense.log"), 200, matching_line)
        grep, ours, worst = side_by_side(
            ["env", "LC_ALL=C", "grep", "-c", "-F", "-f", literals, usual],
            [TVMDOCTOR, "explain", usual],
            [TVMDOCTOR, "explain", dense],
            rounds=11,
        )
        print(f"200 MB: {ours.seconds:.2f} s, {ours.seconds / grep.seconds:.2f} x grep")
        print(
            f"200 MB, all match: {worst.seconds:.2f} s, {worst.seconds / grep.seconds:.2f} x grep"
        )
        huge = write_log(Path(name, "huge.log"), 2000, tuning_and_build)
        (large,) = side_by_side([TVMDOCTOR, "explain", huge], rounds=3)
        print(
            f"2 GB: {large.seconds:.1f} s, {large.seconds / ours.seconds:.1f} x the 200 MB log; "
            f"peak {large.megabytes:.0f} MB, against {ours.megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main()

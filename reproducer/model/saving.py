"""What `model --save` writes: a folder for each fault, the fixed model, and their scripts."""

import functools
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from tvmdoctor.kb.errors import InputError
from tvmdoctor.reproducer.model.examination import Examination, TargetRun
from tvmdoctor.reproducer.model.lab import Data, Trial
from tvmdoctor.reproducer.model.request import Request

Hide = Callable[[Any], Any]
_OURS = re.compile(
    r"fault-\d+-.*|fixed\.(onnx|pt2).*|run\.py|(inputs|expected)\.npz|target-\d+|database"
)
REPRODUCES = "Shows a fault in TVM. It exits with 0 once the fault is gone."
_FASTER = ("fuse", "database", "dlight", "tile")  # In the order of `Relax.prepare`.
_RUNS = "Builds and runs the model with the remedy that worked, and checks its outputs."


def check_folder(folder: Path) -> None:
    """Before the work, so that no result is lost because it cannot be saved."""
    taken = sorted(filter(_OURS.fullmatch, os.listdir(folder))) if folder.is_dir() else []
    if taken:
        raise InputError(f"--save: {folder / taken[0]} exists already; choose another folder")


def save(examination: Examination, folder: Path, hide: Hide) -> list[str]:
    """Return notes on what was written."""
    notes, suffix = [], ".pt2" if examination.request.is_torch else ".onnx"
    runs = [run for run in examination.runs if run.blamed or _best_build(run)]
    try:
        for index, run in enumerate(runs):
            place = folder / f"target-{index + 1}" if index else folder
            write = functools.partial(_write, examination, run, hide)
            for number, fault in enumerate(run.blamed, 1):
                operator = re.sub(
                    r"[^A-Za-z0-9]+", "-", fault.nodes[0].op if fault.nodes else "all"
                )
                own = place / f"fault-{number}-{operator[:40]}"
                write(own / "reproduce.py", fault.trial, "minimal" + suffix, {})
                notes.append(f"Saved the smallest failing model, with a script: {own}")
            if build := _best_build(run):
                trial, recipe = build
                is_original = trial.piece["model"] == str(examination.request.path.absolute())
                model = None if is_original else "fixed" + suffix
                if "database" in recipe:
                    shutil.copytree(recipe["database"], place / "database")
                write(place / "run.py", trial, model, recipe)
                notes += [f"Saved the fixed model: {place / model}"] if model else []
                notes.append(f"Saved a script that builds and runs it: {place / 'run.py'}")
    except OSError as error:
        notes.append(f"Could not save in {folder}: {error.strerror}")
    return notes or ["Nothing was saved, since there is no fault of TVM's and no remedy."]


def _best_build(run: TargetRun) -> tuple[Trial, Data] | None:
    if run.speed and run.speed.best is not run.speed.given:
        return run.speed.best.trial, run.speed.best.recipe | {"timed": True}
    return (run.remedy.trial, run.remedy.passes) if run.remedy else None


def _write(
    examination: Examination,
    run: TargetRun,
    hide: Hide,
    script: Path,
    trial: Trial,
    model: str | None,
    recipe: Data,
) -> None:
    folder, piece, request = script.parent, trial.piece, examination.request
    folder.mkdir(parents=True, exist_ok=True)
    if model:
        path = str(folder.absolute() / model)
        if examination.lab.request_reply("save_model", piece=piece, path=path).status != "passed":
            raise OSError(0, f"{model} cannot be written")
    for part in ("inputs", "expected"):
        shutil.copyfile(f"{piece['stem']}.{part}.npz", folder / f"{part}.npz")
    loader = "torch.export.load" if request.is_torch else "onnx.load"
    load = fill("load.files", loader=loader, model=ascii(model or hide(piece["model"])))
    load = "".join(f"import {name}\n" for name in piece.get("modules", ())) + load
    purpose = _RUNS if script.name == "run.py" else REPRODUCES
    text = write_script(purpose, load, request, run.setup, trial, recipe, hide)
    script.write_text(text, encoding="utf-8")


@functools.cache
def _parts() -> Any:
    return msgspec.toml.decode(Path(__file__).with_name("scripts.toml").read_bytes())


def fill(part: str, **values: object) -> str:
    text: Any = functools.reduce(lambda table, key: table[key], part.split("."), _parts())
    return Template(text).substitute(values)


def write_script(
    purpose: str, load: str, request: Request, setup: Data, trial: Trial, recipe: Data, hide: Hide
) -> str:
    """It does what `tvm_runner.trial` did. The user's names go in only as literals."""
    piece, is_relay = trial.piece, setup["has_relay"] and not request.is_torch
    needs_vm, shapes = trial.reply.last("needs_vm"), ascii(piece.get("shapes") or None)
    options = ["opt_level=3"] * is_relay + ["instruments=[LeaveOut()]"] * ("skip" in recipe)
    era = "relay" if is_relay else "relax"
    added = (f"\n    module = {era}.transform.{name}()(module)" for name in recipe.get("add", ()))
    steps = [fill(f"faster.{name}") for name in _FASTER if recipe.get(name)]
    if "database" in recipe and not recipe.get("fuse"):
        steps.insert(0, "\n    module = relax.transform.LegalizeOps()(module)")
    importer = f"from_onnx(model, {shapes})".replace(", None", "")
    if request.is_torch:
        keep = ", run_ep_decomposition=False" * ("keep_operators" in recipe)
        importer = f"from_exported_program(model{keep})"
    call = 'results = machine["main"](*tensors)'
    if request.is_remote:
        call = 'machine.set_input("main", *tensors)\nmachine.invoke_stateful("main")\n'
        call += 'results = machine.get_outputs("main")'
    records = ""
    if "records" in recipe:
        records = f", tvm.autotvm.apply_history_best({hide(recipe['records'])!a})"
    rest = {
        "connect": _connection(request, setup, "built.mod" if needs_vm else "built", hide),
        "run": fill("run." + ("vm" if needs_vm else "graph" if is_relay else "relax"), call=call),
        "compare": fill(
            "compare.all",
            outputs=ascii(piece["flat_outputs"]),
            **piece["tolerance"] | request.tolerance,
        ),
    }
    if recipe.get("timed") and not request.is_remote:
        once = 'machine["main"](*tensors)'
        once = (
            'machine.invoke_stateful("main")'
            if needs_vm
            else "executor.run()"
            if is_relay
            else once
        )
        rest["compare"] += fill("timer", call=once)
    if setup["lacks"] and not request.is_remote:
        rest = {"connect": "", "run": "", "compare": 'print("TVM compiled the model.")\n'}
    script = fill(
        "script",
        purpose=purpose,
        imports=fill(
            "imports." + ("torch" if request.is_torch else "relay" if is_relay else "onnx")
        ),
        load=load,
        target=ascii(recipe.get("target", setup["target"])),
        helpers=_tiling() if recipe.get("tile") else "",
        watchdog=fill("watchdog", seconds=round(trial.limit) + 1) if trial.reply.timed_out else "",
        skipper=fill("skipper.some", skip=ascii(recipe["skip"])) if "skip" in recipe else "",
        build=fill(
            f"build.{era}",
            importer=importer,
            shapes=shapes,
            instruments=", ".join(options),
            added="".join([*added, *steps]),
            records=records,
            builder="relay.vm.compile" if needs_vm else "relay.build",
        ),
        **rest,
    )
    return re.sub(r"\n{4,}", "\n\n\n", script)


def _tiling() -> str:
    source = (Path(__file__).parent / "child" / "tiling.py").read_text(encoding="utf-8")
    return "from typing import Any\n" + source.partition("import tvm\n")[2]


def _connection(request: Request, setup: Data, built: str, hide: Hide) -> str:
    device = ascii(setup["device"])
    if not (address := request.tracker or request.server):
        return fill("connect.local", device=device)
    where, key = f"{hide(address[0])!a}, {address[1]}", ascii(request.key)
    session = f"rpc.connect({where}, {key})"
    if request.tracker:
        session = f"rpc.connect_tracker({where}).request({key})"
    is_linked = setup["compiler"] or setup["lacks"] != "machine"
    return fill(
        "connect.remote",
        built=built,
        library='"model.so"' if is_linked else '"model.tar"',
        compiler=f", cc={hide(setup['compiler'])!a}" if setup["compiler"] else "",
        session=session,
        device=device,
    )

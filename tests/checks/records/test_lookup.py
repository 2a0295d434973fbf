import json

import pytest

from tests.checks.records.samples import ANSOR, FIXTURES, KERNEL, write
from tvmdoctor.checks.records.examination import examine_records


def tuples(value):
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def fallback(line, *changes, target="llvm -keys=cpu"):
    """AutoTVM's warning for the workload of a record, with some of its text replaced."""
    _, name, arguments, _ = json.loads(line)["input"]
    workload = repr(tuples([name, *arguments]))
    for old, new in changes:
        workload = workload.replace(old, new)
    return f"Cannot find config for target={target}, workload={workload}. A fallback configuration is used"


def schedules(key, target="llvm -keys=cpu"):
    return f"Cannot find tuned schedules for target={target}, workload_key={key}. A fallback TOPI schedule is used"


def look_up(tmp_path, records, warning):
    log = write(tmp_path / "build.log", f"{warning}\n{warning}\n".encode())
    result = examine_records([records], logs=[log])
    ((_, reason, detail),) = result.tables[-1].rows
    return reason, detail, {seen.rule for seen in result.observations}


CONV, DATA, WEIGHT = KERNEL[5], "(1, 8, 12, 12)", "(16, 8, 3, 3)"
NHWC = [(DATA, "(1, 12, 12, 8)"), (WEIGHT, "(3, 3, 8, 16)"), ("NCHWc.x86", "nhwc.x86")]
SHAPE = ("another shape or layout", "record-shape-mismatch")
NEVER = ("never tuned", "no-tuning-record")
TARGET = ("another target", "record-target-mismatch")


@pytest.mark.parametrize(
    ("warning", "verdict", "detail"),
    [
        (fallback(CONV), ("not applied", "record-file-not-applied"), "kernel.log:"),
        (fallback(KERNEL[15]), ("no valid trial", "task-without-valid-trial"), "build timeout"),
        (fallback(CONV, target="cuda -keys=cuda,gpu"), TARGET, "tuned for llvm"),
        (fallback(CONV, ("NCHWc.x86", "nchw.cuda"), target="cuda"), TARGET, "tuned for llvm"),
        (fallback(CONV, (DATA, "(4, 8, 12, 12)")), SHAPE, "built with 4x8x12x12"),
        (fallback(CONV, ("float32", "float16")), SHAPE, "float16"),
        (fallback(CONV, *NHWC), SHAPE, "tuned as conv2d_NCHWc.x86"),
        (fallback(CONV, (WEIGHT, "(64, 8, 3, 3)")), NEVER, "no record"),
        (fallback(CONV, ("(1, 1), (1, 1, 1, 1)", "(2, 2), (1, 1, 1, 1)")), NEVER, "no record"),
        (fallback(CONV, ("NCHWc", "winograd")), NEVER, "only conv2d_NCHWc.x86"),
        (schedules('["matmul", 32]'), ("another tuner", "record-file-wrong-tuner"), "AutoTVM"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_missing_autotvm_workload_gets_its_reason(tmp_path, warning, verdict, detail):
    reason, said, rules = look_up(tmp_path, FIXTURES / "kernel.log", warning)
    assert reason == verdict[0]
    assert verdict[1] in rules
    assert detail in said


@pytest.mark.parametrize(
    ("warning", "reason"),
    [
        (schedules('["0123abcd", [1, 8], [4, 8], [1, 4]]'), "not applied"),
        (schedules('["0123abcd", 1, 8, 4, 8, 1, 4]'), "not applied"),
        (schedules('["0123abcd", [1, 8], [4, 8], [1, 4]]', "cuda"), "another target"),
        (schedules('["0123abcd", [2, 8], [4, 8], [2, 4]]'), "another shape or layout"),
        (schedules('["0123abcd", [1, 8], [6, 8], [1, 6]]'), "never tuned"),
        (schedules('["4567abcd", [1, 8], [4, 8], [1, 4]]'), "never tuned"),
    ],
)
def test_a_missing_auto_scheduler_workload_gets_its_reason(tmp_path, warning, reason):
    line = ANSOR[0].replace(b'matmul\\", 32', b'0123abcd\\", [1, 8], [4, 8], [1, 4]')
    assert look_up(tmp_path, write(tmp_path / "ansor.json", line), warning)[0] == reason


def test_a_metaschedule_function_gets_no_made_up_reason(tmp_path):
    warning = "Warning: Tuning record is not found for primfunc: fused_matmul"
    reason, _, rules = look_up(tmp_path, FIXTURES / "database-0.27", warning)
    assert (reason, rules) == ("not known", set())


def test_relays_warning_of_several_lines_is_read(tmp_path):
    key = fallback(CONV).partition("workload=")[2].partition(". A fallback")[0]
    warning = f"Cannot find tuning records for:\n    target=cuda -keys=cuda,gpu\n    key={key}"
    assert look_up(tmp_path, FIXTURES / "kernel.log", warning)[0] == "another target"


def test_a_kernel_log_is_not_blamed_for_what_the_graph_log_lacks(tmp_path):
    warning = (
        fallback(CONV)
        .replace("Cannot find config", "Config")
        .replace(". A fallback", " is missing in ApplyGraphBest context. A fallback")
    )
    reason, _, rules = look_up(tmp_path, FIXTURES / "kernel.log", warning)
    assert reason == "not in the graph log"
    assert "record-file-not-applied" not in rules


def test_the_packed_form_of_a_missing_layer_is_not_a_second_miss(tmp_path):
    plain = fallback(CONV, (DATA, "(4, 8, 12, 12)"))
    packed = fallback(CONV, (DATA, "(4, 2, 12, 12, 4)"), (WEIGHT, "(4, 2, 3, 3, 4, 4)"))
    reason, _, rules = look_up(tmp_path, FIXTURES / "kernel.log", f"{plain}\n{packed}")
    assert reason == "another shape or layout"
    assert "no-tuning-record" not in rules

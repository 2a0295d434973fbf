"""What a maintainer needs to see a model's faults, for a bug report."""

from tvmdoctor.kb.results import Attachment
from tvmdoctor.reproducer.model.examination import Examination, TargetRun
from tvmdoctor.reproducer.model.faults import Fault
from tvmdoctor.reproducer.model.saving import REPRODUCES, fill, write_script

MOST_FAULTS = 5
LONGEST_MODEL = 30_000  # GitHub takes 65,536 characters in an issue.
_ERROR_LINES = 30


def attachments(examination: Examination, with_weights: bool) -> list[Attachment]:
    faults = [(run, fault) for run in examination.runs for fault in run.blamed]
    found = []
    for number, (run, fault) in enumerate(faults[:MOST_FAULTS], 1):
        title = f"Fault {number}: {', '.join(dict.fromkeys(node.op for node in fault.nodes))}"
        found.append(_model(examination, run, fault, title.rstrip(": "), with_weights))
        # TVM's own line about a failed converter prints the node's constants.
        if lines := fault.trial.reply.error.splitlines()[-_ERROR_LINES:]:
            own = [n for n, line in enumerate(lines) if "tvm_runner.py" in line]
            found.append(Attachment("", "It fails with:", lines[own[-1] + 2 if own else 0 :]))
    return found


def _model(
    examination: Examination, run: TargetRun, fault: Fault, title: str, with_weights: bool
) -> Attachment:
    lab, advice = examination.lab, "`tvmdoctor model --save DIR` writes it with the real values."
    shared = lab.ask(
        "share", piece=fault.trial.piece, with_weights=with_weights, engines=lab.engines
    )
    if not shared or len(shared["text"]) > LONGEST_MODEL:
        return Attachment(title, f"The smallest failing model is too long to show. {advice}", [])
    if "piece" not in shared:
        return Attachment(
            title, f"The smallest failing graph. {advice}", shared["text"].split("\n")
        )
    trial = lab.trial(shared["piece"], "checking the model for the report")
    text = "Random values stand for the inputs" + ("." if with_weights else " and the weights.")
    if not trial.passed and trial.signature == fault.trial.signature:
        text += " With them it was seen to fail in the same way."
    else:
        text += f" With them it does not fail in the same way. {advice}"
    lines = "".join(f"\n    {line + chr(10)!a}" for line in shared["text"].splitlines())
    inputs = "".join(f'\n    "{name}": {value},' for name, value in shared["inputs"].items())
    reference = fill("load.reference") if trial.wrong else ""
    load = fill("load.text", text=lines + "\n", inputs=inputs + "\n", reference=reference)
    script = write_script(REPRODUCES, load, lab.request, run.setup, trial, {}, lambda text: text)
    return Attachment(title, text, script.replace("import os\n\n", "", 1).splitlines())

"""A finding as plain lines, for formats that carry one message for each result."""

from tvmdoctor.kb.results import Evidence, Finding, Unexplained
from tvmdoctor.render.plain import place, printable
from tvmdoctor.render.summary import NEXT_STEP

UNEXPLAINED_ID = "unexplained"
UNEXPLAINED_TITLE = "No rule knows this error"


def advice_text(finding: Finding) -> str:
    lines = [f"{finding.title} ({standing(finding)})"]
    lines += [f"Seen: {located(evidence)}" for evidence in finding.evidence[:5]]
    lines += [f"Why: {cause}" for cause in finding.causes]
    for fix in finding.fixes:
        lines += [f"Fix: {fix.text}", *([f"  $ {fix.command}"] if fix.command else [])]
    lines += [f"Led to: {symptom.title}" for symptom in finding.symptoms]
    lines += [f"Prove: {finding.proof}"] if finding.proof else []
    return "\n".join(map(printable, lines))


def unexplained_text(error: Unexplained) -> str:
    lines = [f"{UNEXPLAINED_TITLE}: {error.text}"]
    lines += [f"In TVM: {error.frame}"] if error.frame else []
    lines += [f"Guess: {', '.join(error.guesses)}"] if error.guesses else []
    return "\n".join(map(printable, [*lines, NEXT_STEP]))


def standing(finding: Finding) -> str:
    return finding.confidence + (f", {finding.count:,} times" if finding.count > 1 else "")


def located(source: Evidence | Unexplained) -> str:
    return f"{place(source)}: {source.text}" if source.file else source.text

"""JUnit XML. A test case fails exactly when it makes the command exit 1."""

from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tvmdoctor.gate.verdict import fails
from tvmdoctor.kb.results import Report
from tvmdoctor.kb.text import shorten
from tvmdoctor.render import Presentation
from tvmdoctor.render.advice import UNEXPLAINED_ID, advice_text, located, unexplained_text
from tvmdoctor.render.plain import printable
from tvmdoctor.render.summary import summary


def write(report: Report, presentation: Presentation, stream: TextIO) -> None:
    suite = Element("testsuite", name="tvmdoctor")
    for finding in report.findings:
        case = _case(suite, "findings", f"{finding.rule}: {finding.title}")
        failed = fails(finding, presentation.fail_on)
        _outcome(case, failed, finding.rule, finding.title, advice_text(finding))
    for error in report.unexplained:
        case = _case(suite, UNEXPLAINED_ID, shorten(located(error), 200))
        failed = presentation.fail_on != "never"
        _outcome(case, failed, UNEXPLAINED_ID, error.text, unexplained_text(error))
    for ignored in report.ignored:
        case = _case(suite, "findings", f"{ignored.finding.rule}: {ignored.finding.title}")
        SubElement(case, "skipped", message=printable(f"Ignored: {ignored.reason}"))
    for step in report.steps:
        name = f"{step.name} [{step.target}]" if step.target else step.name
        case = _case(suite, "steps", name, step.seconds)
        detail = printable(f"{step.status}: {step.detail}")
        if step.status == "passed":
            SubElement(case, "system-out").text = detail
        else:  # Its finding is the failure, so that the gate's settings decide.
            SubElement(case, "skipped", message=detail)
    if len(suite) == 0:
        _case(suite, "findings", summary(report))
    totals = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("testcase/failure"))),
        "errors": "0",
        "time": f"{sum(step.seconds for step in report.steps):.3f}",
    }
    suite.attrib |= totals | {"skipped": str(len(suite.findall("testcase/skipped")))}
    SubElement(suite, "system-out").text = "\n".join(map(printable, report.notes))
    root = Element("testsuites", totals, name="tvmdoctor")
    root.append(suite)
    indent(root)
    document = tostring(root, encoding="us-ascii").decode().replace("##", "#&#35;")
    stream.write(f'<?xml version="1.0" encoding="utf-8"?>\n{_no_line_is_a_command(document)}\n')


def _case(suite: Element, group: str, name: str, seconds: float = 0.0) -> Element:
    attributes = {"classname": f"tvmdoctor.{group}", "name": printable(name)}
    return SubElement(suite, "testcase", attributes, time=f"{seconds:.3f}")


def _outcome(case: Element, failed: bool, kind: str, message: str, text: str) -> None:
    if failed:
        SubElement(case, "failure", type=kind, message=printable(message)).text = text
    else:
        SubElement(case, "system-out").text = text


def _no_line_is_a_command(document: str) -> str:
    """The document may be printed in a CI job. A character reference keeps its meaning."""
    return document.replace("\n::", "\n&#58;:")

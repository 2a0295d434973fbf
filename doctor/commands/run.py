"""tvmdoctor run"""

import os
import signal
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from tvmdoctor.commands import options
from tvmdoctor.commands.invocation import Invocation
from tvmdoctor.gate.verdict import set_aside
from tvmdoctor.kb.results import Finding, Report
from tvmdoctor.render import write_report
from tvmdoctor.render.plain import printable
from tvmdoctor.render.progress import show_progress
from tvmdoctor.services.run import Transcript, ending, explain_run, run_watched, transcript

# Everything from the first word of the command on belongs to the command.
SETTINGS = {"allow_interspersed_args": False}
_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # As a shell has them.
_OUTPUT_LOST = 2


def command(
    words: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The command to run.")],
    no_check: Annotated[
        bool, Option("--no-check", help="After a failure, do not examine the interpreter.")
    ] = False,
    format: options.FormatOption = "text",
    fail_on: options.FailOnOption = None,
    kb: options.KbOption = None,
    config: options.ConfigOption = None,
    redact: options.RedactOption = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Run a command, and explain it if it fails. Exits with the command's status."""
    invocation = Invocation(format, fail_on, kb, config, redact, verbose)
    is_text = format == "text"

    def alarm(finding: Finding, context: list[str]) -> None:
        if finding.rule not in invocation.config.ignore:
            note = "The job is still running, and its trials are failing. Ctrl-C stops it."
            print("\n\ntvmdoctor:", file=sys.stderr)
            as_text = invocation.presentation._replace(format="text")
            write_report(Report(findings=[finding], notes=[note]), as_text, sys.stderr, context)

    with transcript() as output:
        try:
            # In a machine format, standard output holds the document and nothing else.
            status, lost = run_watched(invocation.kb, words, output, alarm, 1 if is_text else 2)
        except OSError as error:
            _say(f"{words[0]}: {error.strerror}")
            missing = isinstance(error, FileNotFoundError)
            raise typer.Exit(_NOT_FOUND if missing else _NOT_RUNNABLE) from None
        try:
            _explain(invocation, words, status, output, check=not no_check)
        except Exception as error:  # No failure of ours may change the command's status.
            _say(f"the output could not be explained: {error}")
    if lost:
        _say(f"some of the command's output was lost: {lost.strerror}")
    if status == -signal.SIGINT:
        # A shell stops its own loop only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    raise typer.Exit(_exit_status(status) or (_OUTPUT_LOST if lost else 0))


def _explain(
    invocation: Invocation, words: list[str], status: int, output: Transcript, check: bool
) -> None:
    is_text = invocation.presentation.format == "text"
    with show_progress(wanted=status != 0) as progress:
        found = explain_run(
            invocation.kb, words, status, output, check=check, on_step=progress.step
        )
    report, context = (found.report, found.surroundings) if found else (None, [])
    if is_text and report:
        print("\ntvmdoctor:", file=sys.stderr)
    elif is_text and status < 0 and -status != getattr(signal, "SIGPIPE", None):
        _say(ending(status))
    if report or not is_text:
        report = set_aside(report or Report(notes=[ending(status)]), invocation.config.ignore)
        write_report(
            report, invocation.presentation, sys.stderr if is_text else sys.stdout, context
        )


def _exit_status(status: int) -> int:
    """Python takes a signed number for a Windows status such as 0xC0000005."""
    return 128 - status if status < 0 else status - (1 << 32) * (status >= 1 << 31)


def _say(message: str) -> None:
    print(printable(f"tvmdoctor: {message}"), file=sys.stderr)

"""Making users' text inert before any format quotes it."""

from tvmdoctor.kb.results import Evidence, Unexplained


def printable(text: str) -> str:
    """Spell out control characters, line breaks and direction overrides."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() else " " if c in "\t\xa0" else c.encode("unicode_escape").decode()
        for c in text
    )


def place(source: Evidence | Unexplained) -> str:
    """Return "file:line", "file" or ""."""
    return f"{source.file}:{source.line}" if source.file and source.line else source.file or ""


def without_workflow_commands(line: str) -> str:
    """CI runners obey `::name` at the start of a line, and `##[name]` anywhere in it."""
    line = line.replace("##[", "## [").replace("##vso[", "## vso[")
    return line.replace("::", ": :", 1) if line.lstrip().startswith("::") else line

"""Writing a document to the file of --output, or else to standard output."""

import sys
from pathlib import Path

from tvmdoctor.kb.errors import InputError


def write_document(text: str, output: Path | None) -> None:
    if output is None or str(output) == "-":
        sys.stdout.write(text)
        return
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from None

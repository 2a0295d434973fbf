"""The outputs of a Jupyter notebook, each on the line of the file that stores it."""

import json
import re
from collections.abc import Iterable, Iterator

from tvmdoctor.checks.logs import limits
from tvmdoctor.kb.errors import InputError

# The closing quote is optional, so that an open string cannot make the search start over.
_TOKEN = re.compile(rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?(\s{0,8}:)?|\n')
_OUTPUT_KEYS = (b'"text"', b'"traceback"', b'"text/plain"')


def notebook_output(name: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Reads tokens, not a tree, so that a notebook that was cut short still gives its errors."""
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > limits.NOTEBOOK_BYTES:
            raise InputError(
                f"{name}: a notebook of over {limits.NOTEBOOK_BYTES >> 20} MB, which is the limit; "
                "save the failing cell's output as text"
            )
    in_output = False
    for token in _TOKEN.finditer(data):
        if token[0] == b"\n":
            yield b"\n"
        elif token[1]:
            in_output = token[0].startswith(_OUTPUT_KEYS)
        elif in_output:
            try:
                text: str = json.loads(token[0].decode(errors="replace"), strict=False)
            except ValueError:
                text = token[0][1:].decode(errors="replace")
            yield text.replace("\n", "\r").encode(errors="replace") + b"\r"

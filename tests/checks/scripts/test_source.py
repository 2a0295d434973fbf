import json

import pytest

from tvmdoctor.checks.scripts.examination import examine_script
from tvmdoctor.checks.scripts.source import LARGEST_CODE
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.releases import Releases

NEW = Releases.of_version("0.27")


def notebook(path, *cells, as_lists=True, **layout):
    def cell(text):
        kind = "markdown" if text.startswith("#") else "code"
        source = text.splitlines(keepends=True) if as_lists else text
        decoy = {"output_type": "stream", "text": source}
        return {
            "cell_type": kind,
            "metadata": {"source": "x"},
            "outputs": [decoy],
            "source": source,
        }

    path.write_text(json.dumps({"cells": [cell(text) for text in cells], "nbformat": 4}, **layout))
    return path


CELLS = (
    "# About tvm.relay",
    "!pip install a \\\n  b\n%matplotlib inline\nimport tvm\nfiles = !ls\ntvm.build?",
    "%%bash\ntvm.relay x",
    "this is ( not Python",
    "",
    "%%time\nfor i in range(3):\n    %time tvm.nd.array('é')\n    !echo {i}",
)


@pytest.mark.parametrize("as_lists", [True, False])
@pytest.mark.parametrize("indent", [1, None])
def test_a_notebook_gives_the_cell_and_the_line_of_the_file(tmp_path, as_lists, indent):
    path = notebook(tmp_path / "a.ipynb", *CELLS, as_lists=as_lists, indent=indent)
    (seen,) = examine_script(path, releases=NEW)
    (evidence,) = seen.evidence
    assert evidence.text == "cell 6, line 3: %time tvm.nd.array('é')"
    holding = [at for at, line in enumerate(path.read_text().split("\n"), 1) if "tvm.nd" in line]
    assert evidence.line == holding[-1]


def test_an_operator_at_the_start_of_a_line_is_no_magic(tmp_path):
    path = notebook(tmp_path / "a.ipynb", "import tvm\nx = (a\n%tvm.nd.array(b))")
    assert len(examine_script(path, releases=NEW)) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_line_numbers_survive_any_way_of_saving(tmp_path, encoding, newline):
    path = tmp_path / "a.py"
    path.write_bytes(
        "import tvm  # é\n\f\ntvm.nd.array(x)\n".replace("\n", newline).encode(encoding)
    )
    (seen,) = examine_script(path, releases=NEW)
    assert [(at.line, at.text) for at in seen.evidence] == [(3, "tvm.nd.array(x)")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.py", "import tvm\nprint 'x'", "a.py:2: not valid Python"),
        ("a.py", "import tvm\0 and more text", "not valid Python"),
        ("a.py", "x = " + "-" * 100_000 + "1", "not valid Python"),
        ("a.py", "#" * (LARGEST_CODE + 1), "larger than the limit"),
        ("a.ipynb", '{"cells": [{"cell_type": "code", "sou', "not a whole Jupyter notebook"),
        ("a.ipynb", '{"cells": [{"cell_type": "code", "source": [1]}]}', "not a whole Jupyter"),
        ("a.ipynb", "[]", "not a whole Jupyter notebook"),
        ("absent.py", None, "No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        examine_script(tmp_path / name, releases=NEW)


def test_nothing_is_run(tmp_path):
    mark = tmp_path / "ran"
    (tmp_path / "a.py").write_text(f"import tvm\nopen({str(mark)!r}, 'w')\ntvm.nd")
    assert examine_script(tmp_path / "a.py", releases=NEW)
    assert not mark.exists()


def test_variables_that_refer_to_each_other_end(tmp_path):
    program = "import tvm\nwhile x:\n  a = b.c\n  b = a.d\n  e = f\n  f = e\n  a.numpy(e(b))"
    (tmp_path / "a.py").write_text(program)
    assert examine_script(tmp_path / "a.py", releases=NEW) == []


def test_a_cell_pasted_from_a_web_page(tmp_path):
    path = notebook(tmp_path / "A.IPYNB", "import\u00a0tvm\ntvm.nd.array(\u201cx\u201d)")
    assert len(examine_script(path, releases=NEW)) == 1

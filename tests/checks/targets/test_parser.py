import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tvmdoctor.checks.targets import parse_target
from tvmdoctor.kb.errors import InputError

WORDS = st.text("abcxyz019_.+- '\"\\", min_size=1, max_size=12)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "mcpu": WORDS,
        "mtriple": WORDS,
        "mattr": st.lists(WORDS, min_size=1, max_size=3),
        "num-cores": st.integers(-4, 4096),
        "supports_int8": st.booleans(),
    },
)
KINDS = st.sampled_from(["llvm", "cuda", "c", "opencl", "ext_dev"])


@pytest.mark.parametrize(
    "text",
    [
        "llvm -mcpu=cortex-a72 -mattr=+neon,+crc -num-cores=4",
        "  llvm --mcpu cortex-a72   -mattr='+neon,+crc' -num-cores 4\n",
        '{"kind": "llvm", "mcpu": "cortex-a72", "mattr": ["+neon", "+crc"], "num-cores": 4}',
        "{'kind': 'llvm', 'mcpu': 'cortex-a72', 'mattr': ['+neon', '+crc'], 'num-cores': 4}",
        "{“kind”: “llvm”, “mcpu”: “cortex-a72”, “mattr”: [“+neon”, “+crc”], “num-cores”: 4}",
    ],
)
def test_every_spelling_gives_the_same_target(text):
    target = parse_target(text)
    assert (target.kind, target.device) == ("llvm", "cpu")
    assert target.options == {"mcpu": "cortex-a72", "mattr": ["+neon", "+crc"], "num-cores": 4}


def test_a_bare_option_is_a_flag():
    assert parse_target("c --system-lib -mcpu=68").options == {"system-lib": True, "mcpu": "68"}


def test_a_tag_keeps_its_name():
    target = parse_target("nvidia/jetson-nano")
    assert (target.kind, target.as_config()) == ("cuda", {"tag": "nvidia/jetson-nano"})
    assert parse_target('{"tag": "vendor/board"}').kind == ""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        ("-mcpu=x", "start with a kind"),
        ("llvm mcpu=x", "not an option"),
        ("llvm -mcpu=", "no value"),
        ("llvm -mcpu=a -mcpu=b", "twice"),
        ("llvm -mcpu='a", "left open"),
        ("{kind: llvm}", "shell remove"),
        ('{"mcpu": "x"}', "needs a kind"),
        ('{"kind": 3}', "needs a kind"),
        ('{"a":' * 3000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_nonsense_is_refused_with_its_reason(text, reason):
    with pytest.raises(InputError, match=reason):
        parse_target(text)


@given(KINDS, OPTIONS)
def test_both_spellings_round_trip(kind, options):
    target = parse_target(json.dumps({"kind": kind, **options}))
    for spelling in (target.as_string(), target.as_json()):
        again = parse_target(spelling)
        assert (again.kind, again.options) == (kind, options)


@given(st.text() | st.text("lvm -='\"\\{}:,[]\n").map(lambda rest: "llvm " + rest))
def test_any_text_gives_a_target_or_a_one_line_refusal(text):
    try:
        target = parse_target(text)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert parse_target(target.text) == target

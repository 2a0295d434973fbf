"""A large log gives the findings of a small one. The reference reads every matching line."""

import random
import string

import pytest

from tests.support.logs import DAMAGED_RECORDS, UNKNOWN, explain_bytes
from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.checks.logs.input import chunks
from tvmdoctor.checks.logs.scan import sampling
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude

RULES = [rule for rule in KnowledgeBase() if rule.examples and rule.near_misses]


def word(dice):
    return "".join(dice.choices("qxzjvk", k=8))


def filler(dice, lines):
    return "".join(f"step {word(dice)} took {dice.randrange(999)} ms\n" for _ in range(lines))


def answer(text, kb):
    log = diagnose_text(text, kb)
    findings = conclude(log.observations, kb, releases=log.releases)
    counts = {(f.rule, f.severity, f.confidence, f.title): f.count for f in findings}
    counts |= {error.text: error.count for error in log.unexplained}
    return counts, log.notes


@pytest.fixture
def both_ways(kb, monkeypatch):
    """With small chunks and no lines read for free, a few kilobytes behave as gigabytes do."""

    def compare(text):
        with monkeypatch.context() as patch:
            patch.setattr(sampling, "ALWAYS_READ", 10**9)
            patch.setattr(sampling, "LARGE_BYTES", 10**9)
            exact, notes = answer(text, kb)
            assert not any("estimates" in note for note in notes)
        with monkeypatch.context() as patch:
            patch.setattr(sampling, "ALWAYS_READ", 0)
            patch.setattr(chunks, "CHUNK_BYTES", 1 << 14)
            patch.setattr("tvmdoctor.checks.logs.input.sources.BLOCK_BYTES", 1 << 14)
            sampled, notes = answer(text, kb)
        assert set(sampled) == set(exact)
        assert sampled == exact or any("estimates" in note for note in notes)

    return compare


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_an_example_is_found_among_its_near_misses_and_they_among_it(rule, both_ways):
    dice = random.Random(rule.id)
    example, miss = dice.choice(rule.examples).log, dice.choice(rule.near_misses).log
    common, rare = dice.choice([(miss, example), (miss, example), (example, miss)])
    gap = dice.choice([0, 2, 15, 15])
    both_ways("".join(filler(dice, gap) + log for log in [*[common] * 8, rare, common]))


@pytest.mark.parametrize(
    ("common", "rare"),
    [
        ("CMake Error at a.cmake:1 (message):", "CMake Error: no flux\nVulkan_SPIRV_TOOLS_LIBRARY"),
        (
            "Undefined symbols for architecture arm64:\n  _flux",
            "a.cc: undefined reference to `flux'",
        ),
        (
            "ld: a.o: undefined reference to symbol 'pthread_create@@GLIBC_2.2.5'",
            "ld: libtvm.so: undefined reference to `std::flux()@GLIBCXX_3.4.30'",
        ),
    ],
)
def test_an_error_reaches_as_far_in_a_large_log_as_in_a_small_one(common, rare, both_ways):
    dice = random.Random(0)
    both_ways("".join(f"{filler(dice, 15)}{log}\n" for log in [*[common] * 8, rare, common]))


@pytest.mark.parametrize("seed", range(8))
def test_padding_changes_no_finding(seed, kb):
    dice = random.Random(seed)
    logs = [dice.choice(rule.examples + rule.near_misses).log for rule in dice.sample(RULES, 4)]
    logs = [log for log in logs for _ in range(dice.choice([1, 45]))]
    dice.shuffle(logs)
    block = filler(dice, 15)
    small, _ = answer(block + block.join(logs) + block, kb)
    padded = block * 4000 + "".join(log + block * dice.choice([1, 9, 90]) for log in logs)
    large, notes = answer(padded, kb)
    assert set(large) == set(small)
    assert large == small or any("estimates" in note for note in notes)


def attribute_errors(count):
    names = (
        "".join(string.ascii_lowercase[n // 26**k % 26] for k in range(3)) for n in range(count)
    )
    line = "AttributeError: module 'tvm' has no attribute '{}'\n"
    return "".join(line.format(f"{name}x") for name in names) + line.format("relay")


def test_one_known_name_is_found_among_hundreds_of_unknown_ones(kb, tmp_path):
    report = explain_bytes(kb, tmp_path, attribute_errors(600))
    assert any("tvm.relay" in finding.title for finding in report.findings)
    assert sum(finding.count for finding in report.findings) == 601


def test_past_the_limit_a_note_says_so_and_another_rule_is_still_found(kb, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_SITUATIONS_PER_TYPE", 50)
    report = explain_bytes(kb, tmp_path, attribute_errors(600))
    assert any("tvm.relay" in finding.title for finding in report.findings)
    assert "Some findings may be missing" in report.notes[0]


def test_a_count_that_rests_on_unread_lines_has_a_note(kb, tmp_path):
    def notes(repeats):
        return " ".join(explain_bytes(kb, tmp_path, (DAMAGED_RECORDS + UNKNOWN) * repeats).notes)

    assert "estimates" not in notes(20) and "estimates" in notes(2000)

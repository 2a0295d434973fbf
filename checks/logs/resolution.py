"""With the whole log read: which claims stand, what stays unexplained, and how often."""

from collections import Counter
from collections.abc import Iterable

from tvmdoctor.checks.logs.cases import Case, Failure, shape
from tvmdoctor.checks.logs.index import GOOD_TRIAL, RELATIVE_SIGN, TVM_SIGN
from tvmdoctor.checks.logs.matching import Claim
from tvmdoctor.checks.logs.scanner import Scanner
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import Confidence, Evidence, Observation, Severity, Unexplained
from tvmdoctor.kb.rule import Match

NO_RESULTS = "all-trials-fail"
_MOST_EVIDENCE = 6


class Resolution:
    def __init__(self, scanner: Scanner, from_tvm: bool) -> None:
        self._scanner, self._kb, self._from_tvm = scanner, scanner.kb, from_tvm
        self._signs = {scanner.index.sought[i].pattern: found for i, found in scanner.signs.items()}
        claims = [self._standing(case.claims) for case in scanner.cases]
        self._shows_tvm = TVM_SIGN in self._signs or any(
            self._match(claim).wording == "tvm" for group in claims for claim in group
        )
        self._observations: dict[tuple[object, ...], Observation] = {}
        self._unexplained: dict[str, Unexplained] = {}
        self._aftermath: set[str] = set()
        self._counts: dict[int, float] = {}
        self.has_estimates = False
        self.surroundings: list[str] = []  # Of the lines that are quoted.
        self.reached: set[tuple[str, int]] = set()  # (rule, the place of the match)
        tuning_works = GOOD_TRIAL in self._signs and not any(
            claim.rule == NO_RESULTS for group in claims for claim in group
        )
        for case, standing in zip(scanner.cases, claims, strict=True):
            winners, is_harmless = self._winners(standing), tuning_works and case.is_trial
            self._observe(case, winners, is_harmless)
            if not is_harmless and (failure := self._remaining_failure(case, winners)):
                self._leave_unexplained(case, failure)

    def observations(self) -> list[Observation]:
        for seen in self._observations.values():
            seen.count = max(1, round(self._counts[id(seen)]))
        return list(self._observations.values())

    def unexplained(self) -> list[Unexplained]:
        for error in self._unexplained.values():
            error.count = max(1, round(self._counts[id(error)]))
        errors = [error for key, error in self._unexplained.items() if key not in self._aftermath]
        severities = map(self._kb.severity_of, self._observations.values())
        return errors if errors or "error" in severities else list(self._unexplained.values())

    def releases(self) -> Releases:
        """The releases that can have printed the log. Signs that conflict prove nothing."""
        inferred = stated = ANY_RELEASE
        for sought, values in self._scanner.signs.items():
            sign = self._scanner.index.sought[sought]
            if sign.role == "release":
                inferred = inferred.within(Releases.parse(sign.tvm))
                stated = stated.within(Releases.of_version(values.get("version")))
        return next((r for r in (inferred.within(stated), inferred) if not r.empty), ANY_RELEASE)

    def _match(self, claim: Claim) -> Match:
        return self._kb[claim.rule].match[claim.place]

    def _severity(self, claim: Claim) -> Severity:
        return self._match(claim).severity or self._kb[claim.rule].severity

    def _confidence(self, claim: Claim) -> Confidence:
        match = self._match(claim)
        if RELATIVE_SIGN in self._signs and TVM_SIGN not in self._signs and not self._from_tvm:
            return "possible"
        shows_tvm = self._shows_tvm if claim.shows_tvm is None else claim.shows_tvm
        is_tvms = match.wording == "tvm" or shows_tvm or self._from_tvm
        return match.confidence if is_tvms else "possible"

    def _standing(self, claims: list[Claim]) -> list[Claim]:
        return [
            claim
            for claim in claims
            if all(pattern in self._signs for pattern in self._match(claim).anywhere)
            and not any(pattern in self._signs for pattern in self._match(claim).nowhere)
        ]

    def _winners(self, claims: list[Claim]) -> list[Claim]:
        overridden = {other for claim in claims for other in self._kb[claim.rule].overrides}
        claims = [claim for claim in claims if claim.rule not in overridden] or claims
        specific = [claim for claim in claims if not self._kb[claim.rule].vague]
        taken = {claim.line for claim in specific}
        errors = {self._confidence(c) for c in specific if self._severity(c) == "error"}
        return specific + [
            claim
            for claim in claims
            if self._kb[claim.rule].vague
            and not errors & {"likely", self._confidence(claim)}
            and (errors or claim.line not in taken)
        ]

    def _observe(self, case: Case, claims: list[Claim], is_harmless: bool) -> None:
        groups: dict[tuple[object, ...], list[Claim]] = {}
        ranked = sorted(claims, key=lambda c: (self._confidence(c) == "possible", -c.weight))
        for claim in ranked:
            self.reached.add((claim.rule, claim.place))
            subject = [claim.values.get(name) for name in self._kb[claim.rule].distinct_by]
            groups.setdefault((claim.rule, *subject), []).append(claim)
        for subject_key, group in groups.items():
            best = group[0]
            lines = [claim.line for claim in group if claim.place == best.place]
            lines = [
                line for line in lines[: 1 if case.is_one_failure else None] if line in case.owned
            ]
            if not lines:
                continue
            match = self._match(best)
            values = {k: v for pattern in match.anywhere for k, v in self._signs[pattern].items()}
            fresh = Observation(
                rule=best.rule,
                confidence=self._confidence(best),
                values=values | best.values,
                severity="info" if is_harmless else match.severity,
                weight=best.weight,
            )
            key = (*subject_key, best.place, fresh.confidence, is_harmless)
            seen = self._observations.setdefault(key, fresh)
            known = Counter(shape(line.text) for line in seen.evidence)
            for number, text, surroundings in (line for claim in group for line in claim.evidence):
                if len(seen.evidence) < _MOST_EVIDENCE and not known[shape(text)]:
                    known[shape(text)] += 1
                    seen.evidence.append(Evidence(case.file, number, text))
                    self.surroundings.append(surroundings)
            self._count(seen, case, lines)

    def _remaining_failure(self, case: Case, claims: list[Claim]) -> Failure | None:
        if any(self._severity(claim) == "error" for claim in claims):
            return None
        # A warning or a harmless line explains itself and what led to it, not what follows.
        return case.failures.get(max((c.line for c in claims if c.on_error_line), default=-1))

    def _leave_unexplained(self, case: Case, failure: Failure) -> None:
        lines = [line for line in failure.lines if line in case.owned]
        if not lines:
            return
        key = shape(failure.text)
        fresh = Unexplained(
            file=case.file, line=failure.number, text=failure.text, frame=failure.frame
        )
        self.surroundings += [] if key in self._unexplained else [failure.surroundings]
        self._count(self._unexplained.setdefault(key, fresh), case, lines)
        if failure.is_aftermath:
            self._aftermath.add(key)

    def _count(self, result: object, case: Case, lines: Iterable[int]) -> None:
        """A line that was read stands for its share of the unread ones in its situation."""
        totals, read = self._scanner.sampler.totals, self._scanner.read
        shares = [totals[each] / read[each] if (each := case.owned[i]) else 1 for i in lines]
        self.has_estimates |= max(shares) > 1
        self._counts[id(result)] = self._counts.get(id(result), 0) + sum(shares)

"""A tracker, its keys and its servers, or one server: which leg is broken."""

from tvmdoctor.checks.devices import GPU_KINDS
from tvmdoctor.checks.environment.case import (
    Case,
    Failure,
    Results,
    device_labels,
    failure,
    last_line,
    plural,
    seen,
    step,
)
from tvmdoctor.checks.probes.snapshot import Queue, Remote, Rpc, Tracker
from tvmdoctor.kb.errors import did_you_mean
from tvmdoctor.kb.results import Observation, Severity, Table
from tvmdoctor.kb.text import shorten

ORDER = 62
_VISIBLE = {"cpu", *GPU_KINDS}  # The kinds for which remotes are asked.


def check(case: Case) -> Results:
    questions, asked, rpc = case.questions, case.snapshot.asked, case.snapshot.rpc
    if not questions.remote:
        return
    same = (questions.tracker, questions.rpc, questions.key) == (
        asked.tracker,
        asked.rpc,
        asked.key,
    )
    if rpc is None or not same:
        yield step("remote", "skipped", "was not asked when the snapshot was taken")
        return
    if rpc.tracker:
        yield from _tracker(case, rpc.tracker)
    for name in ("tracker", "sessions"):
        if rpc.failed(name):
            yield step(name, rpc.steps[name].status, "its probe did not finish")
            yield failure(case, rpc, name, f"the RPC {name}")
            return
    if "sessions" not in rpc.steps:
        yield step("remote", rpc.status if rpc.status != "passed" else "skipped", "not reached")
        yield seen("probe-failed", last_line(rpc.output), subject="the RPC connection")
    elif rpc.remotes:
        yield from _remotes(case, rpc)


def _tracker(case: Case, tracker: Tracker) -> Results:
    address, key = case.questions.tracker or "", case.questions.key
    if tracker.leg:
        line = f"{address}: {tracker.error}."
        yield step("tracker", "failed", line)
        if tracker.leg == "protocol":
            yield seen("rpc-wrong-service", line, address=address, wanted="tracker")
        else:
            yield seen("tracker-unreachable", line, address=address)
        return
    live = [queue for queue in tracker.queues if queue.servers or queue.free or queue.proxied]
    wanted = [queue for queue in live if key in (None, queue.key)]
    keys = [queue.key for queue in live]
    yield step("tracker", bool(wanted), f"{address}, keys: {', '.join(keys) or 'none'}")
    if not wanted:
        line = f"The tracker has {'the keys ' + ', '.join(keys) if keys else 'no server'}."
        was_there = any(queue.key == key for queue in tracker.queues)
        gone = f"It has a queue for {key}, whose servers left or never came." if was_there else ""
        yield seen("rpc-key-unknown", line + did_you_mean(key or "", keys), gone, key=key or "")
    for queue in wanted:
        if not queue.free:
            line = f"{plural(queue.servers, 'server')}, none free; {queue.pending} waiting."
            if queue.proxied:
                line = (
                    "Its devices are behind a proxy, and none is free: they are busy or have left."
                )
            severity: Severity = "warning" if key else "info"
            yield seen("rpc-servers-busy", line, severity=severity, subject=f"Key {queue.key}")
    rows = [[each.key, str(each.free), _busy(each), str(each.pending)] for each in tracker.queues]
    if rows:
        yield Table(title="Tracker", columns=["key", "free", "busy", "waiting"], rows=rows)


def _busy(queue: Queue) -> str:
    return "not known (proxy)" if queue.proxied else str(max(0, queue.servers - queue.free))


def _remotes(case: Case, rpc: Rpc) -> Results:
    labels = device_labels()
    kinds = {case.device(target) for target in case.questions.targets} & _VISIBLE
    rows, good = [], 0
    for remote in sorted(rpc.remotes, key=lambda remote: (remote.key, remote.address)):
        if remote.leg:
            yield remote_fault(remote)
            reason = "another TVM version" if remote.leg == "version" else last_line(remote.error)
            state = f"failed: {shorten(reason, 80)}"
        elif remote.devices is None:
            state = "answers; listing its devices needs TVM here"
        else:
            state = ", ".join(labels.get(kind, kind) for kind in remote.devices)
        lacking = sorted(kinds - set(remote.devices)) if remote.devices is not None else []
        for kind in lacking:
            yield seen("remote-device-absent", f"{remote.address} has {state}.", device=kind)
        good += not (remote.leg or lacking)
        rows.append([remote.key or "(none)", remote.address, state])
    yield Table(title="Remotes", columns=["key", "address", "devices"], rows=rows)
    yield step("remote", good == len(rows), f"{good} of {plural(len(rows), 'server')} usable")


def remote_fault(remote: Remote) -> Observation | Failure:
    address = remote.address
    line = f"{address}: {last_line(remote.error)}"
    if remote.leg == "tracker":
        return seen("tracker-unreachable", f"It stopped answering: {remote.error}.")
    if remote.leg == "taken":
        return seen("rpc-proxy-key-taken", line)
    if remote.leg == "version":
        line = f"{address} starts a session, but this TVM cannot read its answer."
        return seen("rpc-version-mismatch", line)
    if remote.leg in ("silent", "stalled"):
        return seen("rpc-servers-busy", line, severity="error", subject=address)
    if remote.leg == "session":
        return Failure(name=address, text=remote.error, fallback=seen("rpc-server-died", line))
    if not remote.direct:
        line = f"The tracker answers, but its server for {remote.key} does not. {line}"
        return seen("rpc-registered-address-unreachable", line, address=address, key=remote.key)
    if remote.leg == "key":
        return seen("rpc-key-unknown", line, key=remote.key, direct="yes")
    if remote.leg == "protocol":
        return seen("rpc-wrong-service", line, address=address, wanted="RPC server")
    return seen("rpc-server-unreachable", line, address=address)

"""A tracker, its keys and its servers, or one server: which leg is broken."""

from operator import attrgetter

from tvmdoctor.checks.devices import GPU_KINDS
from tvmdoctor.checks.environment.base import (
    CheckOutput,
    Environment,
    ErrorOutput,
    device_labels,
    failed_step,
    last_line,
    observe,
    step,
)
from tvmdoctor.checks.probes.snapshot import Queue, Remote, Rpc, Tracker
from tvmdoctor.kb.errors import counted, did_you_mean
from tvmdoctor.kb.results import Observation, Severity, Table
from tvmdoctor.kb.text import shorten

_VISIBLE = {"cpu", *GPU_KINDS}  # The kinds for which remotes are asked.


def check_remotes(env: Environment) -> CheckOutput:
    questions, asked, rpc = env.questions, env.snapshot.asked, env.snapshot.rpc
    if not questions.remote:
        return
    remote_of = attrgetter("tracker", "rpc", "key")
    if rpc is None or remote_of(questions) != remote_of(asked):
        yield step("remote", "skipped", "was not asked when the snapshot was taken")
        return
    if rpc.tracker:
        yield from _tracker(env, rpc.tracker)
    for name in ("tracker", "sessions"):
        if rpc.failed(name):
            yield step(name, rpc.steps[name].status, "its probe did not finish")
            yield failed_step(env, rpc, name, f"the RPC {name}")
            return
    if "sessions" not in rpc.steps:
        yield step("remote", rpc.status if rpc.status != "passed" else "skipped", "not reached")
        yield observe("probe-failed", last_line(rpc.output), subject="the RPC connection")
    elif rpc.remotes:
        yield from _remotes(env, rpc)


def _tracker(env: Environment, tracker: Tracker) -> CheckOutput:
    address, key = env.questions.tracker or "", env.questions.key
    if tracker.leg:
        line = f"{address}: {tracker.error}."
        yield step("tracker", "failed", line)
        if tracker.leg == "protocol":
            yield observe("rpc-wrong-service", line, address=address, wanted="tracker")
        else:
            yield observe("tracker-unreachable", line, address=address)
        return
    live = [queue for queue in tracker.queues if queue.servers or queue.free or queue.proxied]
    wanted = [queue for queue in live if key in (None, queue.key)]
    keys = [queue.key for queue in live]
    yield step("tracker", bool(wanted), f"{address}, keys: {', '.join(keys) or 'none'}")
    if not wanted:
        line = f"The tracker has {'the keys ' + ', '.join(keys) if keys else 'no server'}."
        was_there = any(queue.key == key for queue in tracker.queues)
        gone = f"It has a queue for {key}, whose servers left or never came." if was_there else ""
        yield observe("rpc-key-unknown", line + did_you_mean(key or "", keys), gone, key=key or "")
    for queue in wanted:
        if not queue.free:
            line = f"{counted(queue.servers, 'server')}, none free; {queue.pending} waiting."
            if queue.proxied:
                line = (
                    "Its devices are behind a proxy, and none is free: they are busy or have left."
                )
            severity: Severity = "warning" if key else "info"
            yield observe("rpc-servers-busy", line, severity=severity, subject=f"Key {queue.key}")
    rows = [[each.key, str(each.free), _busy(each), str(each.pending)] for each in tracker.queues]
    if rows:
        yield Table(title="Tracker", columns=["key", "free", "busy", "waiting"], rows=rows)


def _busy(queue: Queue) -> str:
    return "not known (proxy)" if queue.proxied else str(max(0, queue.servers - queue.free))


def _remotes(env: Environment, rpc: Rpc) -> CheckOutput:
    labels = device_labels()
    kinds = {env.device(target) for target in env.questions.targets} & _VISIBLE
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
            yield observe("remote-device-absent", f"{remote.address} has {state}.", device=kind)
        good += not (remote.leg or lacking)
        rows.append([remote.key or "(none)", remote.address, state])
    yield Table(title="Remotes", columns=["key", "address", "devices"], rows=rows)
    yield step("remote", good == len(rows), f"{good} of {counted(len(rows), 'server')} usable")


def remote_fault(remote: Remote) -> Observation | ErrorOutput:
    address = remote.address
    line = f"{address}: {last_line(remote.error)}"
    if remote.leg == "tracker":
        return observe("tracker-unreachable", f"It stopped answering: {remote.error}.")
    if remote.leg == "taken":
        return observe("rpc-proxy-key-taken", line)
    if remote.leg == "version":
        line = f"{address} starts a session, but this TVM cannot read its answer."
        return observe("rpc-version-mismatch", line)
    if remote.leg in ("silent", "stalled"):
        return observe("rpc-servers-busy", line, severity="error", subject=address)
    if remote.leg == "session":
        return ErrorOutput(
            name=address, text=remote.error, fallback=observe("rpc-server-died", line)
        )
    if not remote.direct:
        line = f"The tracker answers, but its server for {remote.key} does not. {line}"
        return observe("rpc-registered-address-unreachable", line, address=address, key=remote.key)
    if remote.leg == "key":
        return observe("rpc-key-unknown", line, key=remote.key, direct="yes")
    if remote.leg == "protocol":
        return observe("rpc-wrong-service", line, address=address, wanted="RPC server")
    return observe("rpc-server-unreachable", line, address=address)

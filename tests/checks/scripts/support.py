import textwrap

from tvmdoctor.checks.scripts.examination import examine_script
from tvmdoctor.kb.releases import Releases


def examine(folder, program, release=None, logged=(), **facts):
    path = folder / "job.py"
    path.write_text(textwrap.dedent(program).lstrip("\n"))
    releases = Releases.of_version(release)
    return examine_script(path, releases=releases, log_observations=logged, facts=facts)


def rules(observations):
    return sorted({seen.rule for seen in observations})


def lines(seen):
    return [evidence.line for evidence in seen.evidence if evidence.file]

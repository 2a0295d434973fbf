"""What CI systems, containers, launchers and forums put before each line."""

import re

_MOST_LAYERS = 6

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = rf"\d{{4}}-\d\d-\d\dT{_TIME}(?:Z|[+-]\d\d:?\d\d)"
_PREFIXES = (
    rf"[^\t]{{1,120}}\t[^\t]{{1,120}}\t{_STAMP} ",  # gh run view --log
    rf"{_STAMP} (?:[0-9a-f]{{2}}[OE][ +]|std(?:out|err) [FP] )?",  # GitHub, GitLab, Kubernetes
    rf"\[{_STAMP}\] |{_TIME}  ?",  # Jenkins
    r"##\[(?:error|warning|debug|group)\]",
    r"[a-z][\w.-]{0,60}[_-]\d{1,3} {1,40}\| ?|[a-z][\w.-]{1,60} {2,40}\| ?",  # docker compose
    r"#\d{1,4} \d{1,6}\.\d{1,3} ",  # docker build
    rf"(?:\d{{4}}-)?\d\d-\d\d {_TIME} +\d+ +\d+ [VDIWEFA] [^:]{{1,60}}: ?",  # logcat
    rf"(?:(?:\d{{4}}-)?\d\d-\d\d {_TIME}:? (?:\S{{1,120}} )?)?[VDIWEFA]/[^:]{{1,60}}: ?",
    rf"\d{{4}}-\d\d-\d\d {_TIME} +\d+-\d+ +\S+ +\S+ +[VDIWEFA]  ",  # Android Studio
    r"\[\d{1,6},\d{1,6}\]<std(?:out|err)>:|\[(?:rank|default) ?\d{1,6}\]: ?|\[\d{1,4}\] ",  # ranks
    # srun's "3: " is also how a native frame starts, so it goes only before what no frame holds.
    r" {0,4}\d{1,5}: (?=  |(?:Traceback|File \"|\[|\d+: |During |[\w.]{1,80}Error(?:: |:?$)))",
    r"\(\w{1,60}(?: \w{1,20})? pid=\d+(?:, [^)]{1,60})?\) ",  # Ray and vLLM workers
    r">(?: (?! {2})|$|(?=[^ ]))",  # A Markdown quote. With more blanks it is pytest's marker.
)
_PREFIX = re.compile("|".join(_PREFIXES))


def without_prefixes(line: str) -> str:
    for _ in range(_MOST_LAYERS):
        prefix = _PREFIX.match(line)
        if not prefix:
            break
        line = line[prefix.end() :]
    return line

"""What is known of a global function that TVM cannot find."""

import re
from collections.abc import Mapping

from tvmdoctor.kb.releases import FIRST, NEVER
from tvmdoctor.kb.sources import releases_with_function
from tvmdoctor.kb.table_files import read_table


def global_function(values: Mapping[str, str]) -> dict[str, str]:
    """Adds the `releases` that register it, unless all do, and the `option` that builds it."""
    name, added = values["name"], {}
    if releases := releases_with_function(name):
        if releases.stop != NEVER:
            added["releases"] = f"exists only in {releases.describe()}"
        elif releases.start != FIRST:
            added["releases"] = "was added in TVM {}.{}".format(*releases.start)
        else:
            added["always"] = "yes"
    options = read_table("function_options").items()
    option = next((option for option, names in options if re.match(names, name)), None)
    return added | ({"option": option} if option else {})

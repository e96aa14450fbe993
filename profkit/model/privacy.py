"""Text from a trace without the names of its user and host, for what gets published."""

import os
import re
from functools import cache

# The file names that profilers choose begin with the host's name.
_HOST = re.compile(
    r"(?<![\w.-])(?:[\w.-]+(?=_\d+\.\d+\.pt\.trace\.json|pid_\d+_time_|\.xplane\.pb)"
    r"|[\w.-]+(?<!\.pt)(?=\.trace\.json\.gz))|(?<=://)[^/\s]+"
)


@cache
def _home() -> re.Pattern[str]:
    own = os.path.expanduser("~").rstrip("/\\")
    mount = r"(?:[A-Za-z]:)?(?:[/\\]+[\w.-]+){0,8}?"
    anyone = rf"{mount}[/\\]+(?:homes?\d*|[Uu]sers)[/\\]+[\w.@-]+(?: \w+(?=\\))?"
    homes = [anyone, "/root", re.escape(own or "/root")]
    return re.compile(rf"(?<![\w./\\-])(?:{'|'.join(homes)})(?![\w.-])")


def anonymous(text: str) -> str:
    return _HOST.sub("HOST", _home().sub("~", text))

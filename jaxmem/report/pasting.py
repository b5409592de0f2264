"""A command from a stored record may have lost its secrets and the start of its paths."""

import re

from ..record.privacy import MASK
from .blocks import Block, Code, Paragraph

_ARGUMENT = re.compile(r"""(?:-+\w[\w.-]* (?!-))?(?:'[^']*'|\S)+""")  # with its option, if any
# A shell does not expand `~` in quotes or after `=`.
_SHORTENED = re.compile(r"""(?<![\w/.])(?:\.\.\.|(?<=['=])~)/[^\s'"]*""")


def command_to_paste(command: str, lead: str = "") -> list[Block]:
    secrets = [f"the secret in {word}" for word in _ARGUMENT.findall(command) if MASK in word]
    paths = [f"the full path of {word}" for word in _SHORTENED.findall(command)]
    missing = "; ".join(dict.fromkeys(secrets + paths))
    return [Code(command, lead), *([Paragraph(missing, "First put back:")] if missing else [])]

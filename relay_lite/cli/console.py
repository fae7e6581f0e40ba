"""Printing for the commands. Text may come from any file, so control codes are escaped."""

import sys

from relay_lite._visible import visible_lines


def say(text: object) -> None:
    print(visible_lines(str(text)), flush=True)


def complain(text: object) -> None:
    print(visible_lines(str(text)), file=sys.stderr, flush=True)

"""Prints the installed torchrun's flags, and their abbreviations, that `run` takes otherwise."""

import argparse
import contextlib
import io

from torch.distributed.run import get_args_parser

from pjrt_bridge._cli import run

theirs, ours = get_args_parser(), argparse.ArgumentParser(allow_abbrev=False)
run.add_arguments(ours)


def meaning(parser, words):
    """The options that the words set."""
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
        default, parsed = (vars(parser.parse_args([*each, "job.py"])) for each in ([], words))
        return [name for name in parsed if parsed[name] != default[name]]
    return None


wrong = []
for name, flag in theirs._option_string_actions.items():
    if flag.dest == "help":
        continue
    value = [] if flag.nargs == 0 else [[*flag.choices][-1] if flag.choices else "7"]
    for spelling in {name, *(name[:end].rstrip("-_") for end in range(3, len(name)))}:
        is_theirs = spelling == name or meaning(theirs, [spelling, *value]) == [flag.dest]
        if is_theirs and meaning(ours, [spelling, *value]) != [flag.dest]:
            wrong.append(spelling)
print(sorted(wrong))

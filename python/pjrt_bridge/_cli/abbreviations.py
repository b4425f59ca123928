"""Flags that are cut short, as torchrun takes them.

argparse's own rule would let a flag of ours make an abbreviation of torchrun's ambiguous.
"""

import argparse
from collections.abc import Iterable
from typing import Any


class _Ambiguous(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: Any, __: Any, typed: Any = None) -> None:
        parser.error(f"{typed} could be {' or '.join(self.const[typed])}")


def allow(parser: argparse.ArgumentParser, *tiers: Iterable[argparse.Action]) -> None:
    """Adds each flag's other spellings. One that fits several goes to the earliest tier's."""
    flags = [[*tier] for tier in tiers]
    taken = {"--help", *(name for tier in flags for flag in tier for name in flag.option_strings)}
    ambiguous: dict[str, list[str]] = {}
    for tier in flags:
        meanings: dict[str, list[argparse.Action]] = {}
        for flag in tier:
            for spelling in _spellings(flag.option_strings[-1]) - taken:
                meanings.setdefault(spelling, []).append(flag)
        taken.update(meanings)
        for flag in tier:
            if own := [spelling for spelling, meant in meanings.items() if meant == [flag]]:
                parser.add_argument(*own, action=type(flag), dest=flag.dest, help=argparse.SUPPRESS)
        ambiguous |= {
            spelling: [flag.option_strings[-1] for flag in meant]
            for spelling, meant in meanings.items()
            if meant[1:]
        }
    hidden: Any = dict.fromkeys(("help", "dest", "default"), argparse.SUPPRESS)
    parser.add_argument(*ambiguous, action=_Ambiguous, nargs="?", const=ambiguous, **hidden)


def _spellings(name: str) -> set[str]:
    whole = name, "--" + name[2:].replace("-", "_")
    return {each[:end] for each in whole for end in range(3, len(name) + 1)}

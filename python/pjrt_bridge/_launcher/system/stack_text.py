"""Stacks as people read them."""

import collections
import re
from collections.abc import Collection

# Our files that call the user's code.
_CALLERS = r".*/(_launcher/(worker/\w+|wire/(main_module|trial))|_notebook/cell)\.py"
_CHILD_BEGINS = r'  File ".*/multiprocessing/process\.py"'
_MACHINERY = r"(<frozen importlib.*>|.*/_launcher/(system/stacks|wire/arrival)\.py)"


def readable(dump: bytes) -> str:
    """One dump, with the main thread first and each stack cut where the user's code begins."""
    text = dump.decode(errors="replace")
    # A worker that answered late has answered both signals, and the answer with threads says more.
    lone = r"(?m)^Stack( \(most recent call first\):\n(?:  .*\n)*)"
    text = re.sub(lone, "" if "hread 0x" in text else r"Thread 0x0\1", text)
    heading, *blocks = re.split(r"(?m)^(?=(?:Current t|T)hread 0x)", text)
    threads = [
        (title, _users_part(frames)) for title, _, frames in (b.partition("\n") for b in blocks)
    ]
    return heading + "\n".join(
        f"{title}\n{frames}" for title, frames in reversed(threads) if frames
    )


def _users_part(frames: str) -> str:
    """Empty for a thread of ours."""
    lines = [line for line in frames.splitlines(keepends=True) if line.startswith("  ")]
    lines = [line for line in lines if not re.match(rf'  File "{_MACHINERY}"', line)]
    lines = [line for line in lines if not re.search(r'/threading\.py".* in _bootstrap', line)]
    ours = (n for n, line in enumerate(lines) if re.match(rf'  File "{_CALLERS}"', line))
    end = next(ours, len(lines))
    if re.search(
        r"/_launcher/worker/(attendant|watcher|sampler)\.py.* in _(attend|watch|sample)\n", frames
    ):
        return ""
    if end < len(lines) and lines[end].endswith(" in _next_call\n"):
        return "  Between calls\n"
    return "".join(lines[:end]) or "  In pjrt-bridge\n"


def with_children(own: str, children: list[str]) -> str:
    """Appends each child's main thread, without the frames that it inherited. Children that are in
    the same place share a section.
    """
    mains = (_anonymous(each).partition("\n\n")[0].partition("\n")[2] for each in children)
    counts = collections.Counter(filter(None, (re.split(_CHILD_BEGINS, each)[0] for each in mains)))
    return own + "".join(
        f"\nIn {count} child process{'es' * (count > 1)}:\n{stack.rstrip()}\n"
        for stack, count in sorted(counts.items(), key=lambda item: item[::-1])
    )


def main_threads(stacks: str) -> str:
    """Of a worker's stacks, only its main thread's and its children's."""
    own, *others = stacks.split("\n\n")
    return "\n".join([own, *(each for each in others if each.startswith("In "))])


def _anonymous(text: str) -> str:
    return re.sub(r"(?m)^(Current t|T)hread 0x\w+( \[.*\])?", "Thread", text).strip()


def grouped(stacks_by_rank: dict[int, str], state: str = "") -> str:
    """Ranks that are in the same place share a section. The smallest group comes first."""
    places = collections.defaultdict(list)
    for rank, text in sorted(stacks_by_rank.items()):
        places[_anonymous(text)].append(rank)
    unknown = "No stack: it is starting, ending or stopped, or is a program and not a script."
    return "\n\n".join(
        f"{name_ranks(ranks).capitalize()}{_being(ranks, state)}:\n{place or unknown}"
        for place, ranks in sorted(places.items(), key=lambda item: len(item[1]))
    )


def name_ranks(ranks: Collection[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, sorted(ranks)))}"


def _being(ranks: list[int], state: str) -> str:
    return state and f" {'were' if len(ranks) > 1 else 'was'} {state}"

"""How `ps --sample` asks workers where their time goes: through files in the launch's directory."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

SLICES = 10  # A window has so many, to tell a steady difference from chance.


@dataclasses.dataclass
class Window:
    """When to sample, by time.time(), which is also the clock of torch's record of collectives."""

    begins: float
    ends: float

    def request_in(self, directory: Path) -> Path:
        return directory / f"sample_{self.begins}_{self.ends}_request"

    def answer_in(self, directory: Path, pid: int) -> Path:
        return directory / f"sample_{self.begins}_{self.ends}_{pid}"


def requested(directory: Path) -> Iterator[Window]:
    for path in directory.glob("sample_*_request"):
        yield Window(*map(float, path.name.split("_")[1:3]))


@dataclasses.dataclass
class Sample:
    lines: dict[str, float]  # The share of the time that the main thread spent at each.
    in_exchanges: list[float]  # For each slice, the share that it spent in those.
    arrivals: dict[str, float]  # When it began each collective that is still on record.

    def write(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.draft")
        draft.write_text(json.dumps(vars(self)))
        draft.rename(path)

    @classmethod
    def take_from(cls, path: Path) -> "Sample":
        sample = cls(**json.loads(path.read_text()))
        path.unlink()
        return sample

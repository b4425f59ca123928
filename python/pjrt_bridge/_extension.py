"""The classes that users subclass, and the core calls."""

import abc
import os
from collections.abc import Mapping, Sequence

from pjrt_bridge._values import Availability, Selection

OptionValue = str | int | float | bool | Sequence[int]


class Accelerator(abc.ABC):
    """Hardware for `register_accelerator`, or for the entry points `pjrt_bridge.accelerators`.

    A registered instance is pickled to every worker, and an entry point is loaded there again.
    No method may wake a driver: they are called in processes that go on to launch workers.
    """

    name: str
    # Shell patterns for the files that the driver has open once it is awake, such as "/dev/npu*".
    driver_nodes: Sequence[str] = ()

    @abc.abstractmethod
    def probe(self) -> Availability:
        """Counts the devices that are usable now, and says why if there are none."""

    def plugin(self) -> str | os.PathLike[str] | None:
        """The PJRT plugin's file: absolute, or relative to an entry of `sys.path`."""
        return None

    def worker_environment(
        self, selection: Selection, local_process_index: int
    ) -> Mapping[str, str | None]:
        """Variables for one of this host's workers. None removes a variable."""
        return {}

    def client_options(self, devices: tuple[int, ...]) -> Mapping[str, OptionValue]:
        """The plugin's create options for a client of these device indices."""
        return {}


class KeyValueStore(abc.ABC):
    """Where the processes of a distributed client meet. Called from several threads at once."""

    @abc.abstractmethod
    def put(self, key: bytes, value: bytes) -> None:
        """Sets or replaces a key, for every process to see."""

    @abc.abstractmethod
    def try_get(self, key: bytes) -> bytes | None:
        """The value, or None if no process has put it yet. Must not wait for it."""

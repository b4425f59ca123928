"""torch's stores as the job's store."""

import contextlib
import importlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from pjrt_bridge import _frameworks, native
from pjrt_bridge._errors import UnavailableError
from pjrt_bridge._extension import KeyValueStore
from pjrt_bridge._frameworks.torch import rendezvous
from pjrt_bridge._job_variables import served_by_torchrun

_REQUEST_TIMEOUT = timedelta(minutes=1)
_PROBE_SECONDS = 1.0

_lock = threading.Lock()
_of_job: dict[int, "TcpStore"] = {}  # By pid: a forked child cannot share a connection.


def _distributed() -> Any:
    return importlib.import_module("torch.distributed")


class TorchStore(KeyValueStore):
    """A torch store, such as a `TCPStore`, as the `store` of `init` or of an exchange."""

    def __init__(self, store: Any) -> None:
        self._store = store

    def put(self, key: bytes, value: bytes) -> None:
        self._store.set(key.hex(), value)

    def try_get(self, key: bytes) -> bytes | None:
        return self._store.get(key.hex()) if self._store.check([key.hex()]) else None


class TcpStore(KeyValueStore):
    """Connects on first use, and again after a loss. It never waits for the server to come up, but
    raises UnavailableError, so that the core's own wait can time out or be interrupted.
    """

    def __init__(self, address: str, port: int, serves: bool) -> None:
        self.address, self.port = address, port
        self._serves = serves and not served_by_torchrun()
        self._lock = threading.Lock()
        self._connection: Any = None

    def put(self, key: bytes, value: bytes) -> None:
        with self._noticing_loss():
            TorchStore(self.connection()).put(key, value)

    def try_get(self, key: bytes) -> bytes | None:
        with self._noticing_loss():
            return TorchStore(self.connection()).try_get(key)

    def twin(self) -> "TcpStore":
        """Another connection, whose waits do not hold this one up. The server outlives it."""
        if self._serves:
            with self._noticing_loss():
                self.connection()
        return TcpStore(self.address, self.port, serves=False)

    def connection(self) -> Any:
        with self._lock:
            if self._connection is None:
                if not self._serves:
                    socket.create_connection((self.address, self.port), _PROBE_SECONDS).close()
                # As a tenant, it shares the server that init_process_group has made, or will make.
                self._connection = _distributed().TCPStore(
                    self.address,
                    self.port,
                    is_master=self._serves,
                    timeout=_REQUEST_TIMEOUT,
                    wait_for_workers=False,
                    multi_tenant=True,
                    use_libuv=os.environ.get("USE_LIBUV", "1") == "1",
                )
            return self._connection

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except (OSError, _distributed().DistError) as error:
            self._connection = None
            where = f"the job's store at {self.address}:{self.port}"
            cause = str(error).partition("\n")[0]
            if self._serves:
                raise UnavailableError(
                    f"Cannot serve {where}: {cause}",
                    "Set a free MASTER_PORT on every host. If this program serves a store of its "
                    "own there, pass it as store=TorchStore(...).",
                ) from error
            raise UnavailableError(
                f"Cannot reach {where}, which rank 0 serves: {cause}",
                "Look for an error on rank 0's host, and check MASTER_ADDR and MASTER_PORT.",
            ) from error


def of_job() -> TcpStore:
    """The store at the job's meeting place. Process 0 serves it until it exits."""
    _distributed()
    with _lock:
        if os.getpid() not in _of_job:
            variables = native._rendezvous()
            address, port = variables["MASTER_ADDR"], int(variables["MASTER_PORT"])
            _of_job[os.getpid()] = TcpStore(address, port, native.process_index() == 0)
            # While this server lives, a group on its port would find an earlier group's keys.
            rendezvous.job_ports.add(variables["MASTER_PORT"])
            _frameworks.apply_remedies()
        return _of_job[os.getpid()]


def has_port() -> bool:
    """Whether torchrun, a process group or an exchange has put a store at the job's port."""
    distributed = sys.modules.get("torch.distributed")
    has_group = bool(distributed and distributed.is_available() and distributed.is_initialized())
    return served_by_torchrun() or has_group or is_in_use()


def is_in_use() -> bool:
    return os.getpid() in _of_job


def fresh_prefix(store: TcpStore | None, rank: int, count: int, timeout: timedelta) -> str:
    """Waits for `count` ranks that agree about the job. None is the launch's own store."""
    what = "The start of a process group"
    return native._agree_on_prefix(what, rank, count, store, timeout.total_seconds())


def fresh_part(store: TcpStore, rank: int, count: int, timeout: timedelta) -> Any:
    """The keys of `store` under such a prefix, which nobody has used."""
    prefix = fresh_prefix(store, rank, count, timeout)
    store.connection().set_timeout(timeout)
    return _distributed().PrefixStore(prefix, store.connection())

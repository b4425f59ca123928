"""Which store a job uses when the caller names none."""

import functools
import importlib.util
import sys
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._errors import UnavailableError
from pjrt_bridge._extension import KeyValueStore
from pjrt_bridge._job_variables import AGENT_SERVES


def usual() -> KeyValueStore | None:
    """None if the job needs none, or if there is none. The core then says so."""
    if not native._needs_store():
        return None
    if sys.modules.get("jax") and (client := _jax_client()) is not None:
        return _jax_store(client)
    if not torch_is_installed():
        return None
    from pjrt_bridge._frameworks.torch import job_store

    return job_store.of_job()


def for_workers() -> dict[str, str]:
    """If the hosts' callers have exchanged, the first serves the port as torchrun's agent would."""
    from pjrt_bridge._frameworks.torch import job_store

    return {AGENT_SERVES: "True"} if job_store.is_in_use() else {}


@functools.cache
def torch_is_installed() -> bool:
    return importlib.util.find_spec("torch") is not None


def _jax_client() -> Any:
    from pjrt_bridge._frameworks.framework import required

    jax: Any = importlib.import_module("jax")  # Another thread may still be importing it.
    if not jax.distributed.is_initialized():
        return None
    return required(required(required(jax._src, "distributed"), "global_state"), "client")


class _JaxStore(KeyValueStore):
    """JAX's coordination service."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def put(self, key: bytes, value: bytes) -> None:
        try:
            self._client.key_value_set_bytes(key.hex(), value, allow_overwrite=True)
        except RuntimeError as error:
            raise _lost(error) from error

    def try_get(self, key: bytes) -> bytes | None:
        try:
            value: bytes = self._client.key_value_try_get_bytes(key.hex())
        except RuntimeError as error:
            if str(error).startswith("NOT_FOUND"):
                return None
            raise _lost(error) from error
        return value


def _lost(error: Exception) -> UnavailableError:
    return UnavailableError(
        f"Lost the job's store, JAX's coordination service: {error}",
        "Look for an error in process 0.",
    )


_jax_store = functools.lru_cache(maxsize=1)(_JaxStore)

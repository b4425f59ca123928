"""torch."""

import sys
from typing import Any

from pjrt_bridge._frameworks import thread_pools
from pjrt_bridge._frameworks.framework import DIRECTORY, Framework, required
from pjrt_bridge._frameworks.torch import groups, rendezvous, tensors


def _after_fork(torch: Any) -> None:
    torch.default_generator.seed()
    threads = thread_pools.size(thread_pools.MKL) or thread_pools.physical_cores()
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    if config := sys.modules.get("torch._dynamo.config"):
        directory = required(config, "default_debug_dir_root")()
        if directory != config.debug_dir_root:
            config.debug_dir_root = directory  # type: ignore[attr-defined]


FRAMEWORK = Framework(
    "torch",
    # The first optimizer imports torch._dynamo, which takes as long as importing torch.
    companions={"torch": ("torch._dynamo",)},
    is_assumed=True,
    # For the second it is only a placeholder for the path to CUTLASS.
    harmless_reads={"torch._dynamo.config": (DIRECTORY,), "torch._inductor.config": (DIRECTORY,)},
    after_fork=_after_fork,
    reducer=tensors.TensorReducer,
    # From gloo, NCCL and torch's stores.
    lost_peer=(
        r"closed by peer"
        r"|gloo.*(reset by peer|broken pipe|connection refused|read error|write error)"
        r"|DistNetworkError(?!.*EADDRINUSE)|remote process exited|ncclRemoteError"
        r"|^RuntimeError: Connection reset by peer"
    ),
    remedies={
        rendezvous.MODULE: rendezvous.remedy,
        "torch.nn.parallel.distributed": groups.outlive_reducers,
    },
    before_teardown=groups.drop_all,
    # It unregisters its operators one by one, which takes a tenth of a second.
    idle_finalizers=("torch.library",),
    helpers=("torch_shm_manager",),
)

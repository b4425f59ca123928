"""torch and torchvision."""

from typing import Any

from pjrt_bridge._frameworks.framework import DIRECTORY, Framework, required
from pjrt_bridge._frameworks.torch import groups, rendezvous, tensors


def _note_debug_directory(config: Any) -> None:
    directory = required(config, "default_debug_dir_root")()
    if directory != config.debug_dir_root:
        config.debug_dir_root = directory


_TORCH = Framework(
    "torch",
    is_vouched=True,
    # The first optimizer imports torch._dynamo, which takes as long as importing torch.
    companions={"torch": ("torch._dynamo",)},
    settings={
        b"set_default_": rb"set_default_(dtype|device|tensor_type)",
        b"torch.": rb"(?m)^\s*torch\.(?!backends|[\w.]*config)[\w.]+\s*=[^=]",
    },
    # Inductor reads the directory only to make a placeholder for the path to CUTLASS.
    harmless_reads={"torch._dynamo.config": (DIRECTORY,), "torch._inductor.config": (DIRECTORY,)},
    renewals={"torch": lambda torch: torch.default_generator.seed()},
    arrivals={"torch._dynamo.config": _note_debug_directory},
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
        "torch.distributed.distributed_c10d": groups.announce_default_groups,
        "torch.nn.parallel.distributed": groups.outlive_reducers,
    },
    before_teardown=groups.drop_all,
    # It unregisters its operators one by one, which takes a tenth of a second.
    idle_finalizers=("torch.library",),
    helpers=("torch_shm_manager",),
)
FRAMEWORKS = [_TORCH, Framework("torchvision", is_vouched=True)]

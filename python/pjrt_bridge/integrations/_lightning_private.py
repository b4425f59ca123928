"""Every use of Lightning's private names, so that a new release has one file to check."""

import contextlib
import functools
import importlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

import pjrt_bridge as pb
from pjrt_bridge._frameworks import import_hook
from pjrt_bridge._frameworks.framework import required
from pjrt_bridge._launcher.control.planning import warn
from pjrt_bridge._launcher.wire import pickling

_LOST = object()
# Under each of Lightning's names: the Trainer's package, and Fabric's.
_PACKAGES = (("lightning.pytorch", "lightning.fabric"), ("pytorch_lightning", "lightning_fabric"))


def _beside(owner: object, path: str) -> Any:
    """What a path such as "{fabric}.utilities.seed:name" names, in the Lightning of `owner`."""
    modules = [base.__module__ for base in type(owner).__mro__]
    trainer, fabric = next(
        pair
        for pair in _PACKAGES
        if any(module.startswith(f"{package}.") for module in modules for package in pair)
    )
    module, name = path.format(trainer=trainer, fabric=fabric).split(":")
    return required(importlib.import_module(module), name)


def after_choosing_strategy(check: Callable[[Any, object], None]) -> None:
    """Has every Trainer and Fabric call `check(strategy, cluster_environment)` as it is built."""

    def extend(class_name: str, module: Any) -> None:
        connector_class = required(module, class_name)
        choose = required(connector_class, "_lazy_init_strategy")

        @functools.wraps(choose)
        def choose_and_check(connector: Any) -> None:
            choose(connector)
            check(connector.strategy, connector.cluster_environment)

        connector_class._lazy_init_strategy = choose_and_check

    for trainer, fabric in _PACKAGES:
        for module, class_name in (
            (f"{trainer}.trainer.connectors.accelerator_connector", "_AcceleratorConnector"),
            (f"{fabric}.connector", "_Connector"),
        ):
            import_hook.when_imported(module, functools.partial(extend, class_name))


class GlobalState:
    """The settings that a script makes under its main guard. Reading them does not start CUDA."""

    def __init__(self, strategy: Any) -> None:
        self._deterministic = torch.are_deterministic_algorithms_enabled()
        self._warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        self._benchmark = torch.backends.cudnn.benchmark
        self._dtype = torch.get_default_dtype()
        collect = _beside(strategy, "{fabric}.utilities.seed:_collect_rng_states")
        self._generators = collect(include_cuda=False)
        self._precision = None
        with contextlib.suppress(RuntimeError):  # Raised if torch's per-backend settings were used.
            self._precision = torch.get_float32_matmul_precision()

    def restore(self, strategy: Any) -> None:
        torch.use_deterministic_algorithms(self._deterministic, warn_only=self._warn_only)
        torch.backends.cudnn.benchmark = self._benchmark
        torch.set_default_dtype(self._dtype)
        _beside(strategy, "{fabric}.utilities.seed:_set_rng_states")(self._generators)
        if self._precision:
            torch.set_float32_matmul_precision(self._precision)


def _refuse_other_devices(strategy: Any) -> None:
    kinds = {getattr(device, "type", "xla") for device in strategy.parallel_devices}
    if not kinds <= {"cpu", "cuda"}:
        raise pb.InvalidArgumentError(
            f"{type(strategy).__name__} trains on cpu and cuda, not on {kinds.pop()} devices.",
            'On TPU use Lightning\'s own XLAStrategy (strategy="xla"), or pass accelerator="cpu".',
        )


class _Launcher:
    """Lightning recognises a launcher that needs a function by its base class, and each of its
    packages has its own. So an instance's class is made from a subclass of this and that base.
    A pickle names only the subclass.
    """

    is_interactive_compatible = True
    package: str
    _strategy: Any

    def __reduce__(self) -> Any:
        return type(self).__bases__[0], (), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__class__ = _launcher_class(type(self), self._strategy)


def _launcher_class(ours: Any, strategy: Any) -> Any:
    path = f"{ours.package}.strategies.launchers.multiprocessing:_MultiProcessingLauncher"
    return _combined(ours, _beside(strategy, path))


@functools.cache
def _combined(ours: type, lightnings: type) -> type:
    return type(ours.__name__, (ours, lightnings), {})


def _make_launcher(ours: type[_Launcher], strategy: Any) -> Any:
    _refuse_other_devices(strategy)
    return _launcher_class(ours, strategy)(strategy)


class _FabricLauncher(_Launcher):
    package = "{fabric}"

    def launch(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._strategy.spawn(
            _first_result, functools.partial(function, *args, **kwargs), os.getpid()
        )[0]


def _unshare_modules(call: "functools.partial[Any]") -> None:
    """Under DDP each replica steps its own copy. In shared memory, all would step the one."""
    for module in (*call.args, *call.keywords.values()):
        if isinstance(module, torch.nn.Module):
            for tensor in (*module.parameters(), *module.buffers()):
                is_dense = tensor.layout is torch.strided and not torch.nn.parameter.is_lazy(tensor)
                if is_dense and tensor.is_cpu and tensor.is_shared():  # type: ignore[no-untyped-call]
                    tensor.data = tensor.data.clone()


def _first_result(call: "functools.partial[Any]", caller_pid: int) -> Any:
    _unshare_modules(call)
    result = call()
    return result if os.getpid() == caller_pid or pb.local_ordinal() == 0 else None


class _TrainerLauncher(_Launcher):
    package = "{trainer}"

    def launch(
        self, function: Callable[..., Any], *args: Any, trainer: Any = None, **kwargs: Any
    ) -> Any:
        strategy = self._strategy
        call = functools.partial(function, *args, **kwargs)
        if trainer is None:
            return strategy.spawn(_first_result, call, os.getpid())[0]
        results, state = strategy.spawn(_run_stage, trainer, call, os.getpid())[0]
        if state is not None:
            for data in (*args, *kwargs.values()):
                if isinstance(data, _beside(trainer, "{trainer}:LightningDataModule")):
                    trainer.datamodule, data.trainer = data, trainer
            state.restore(trainer)
        return results


class FabricLaunching:
    _launcher: Any

    def _configure_launcher(self: Any) -> None:
        self._launcher = _make_launcher(_FabricLauncher, self)


class TrainerLaunching:
    _launcher: Any

    def _configure_launcher(self: Any) -> None:
        self._launcher = _make_launcher(_TrainerLauncher, self)


def _run_stage(trainer: Any, call: "functools.partial[Any]", caller_pid: int) -> tuple[Any, Any]:
    """Runs fit, validate, test or predict in a worker. The host's first returns the outcome."""
    _unshare_modules(call)
    originals = _shared_objects(trainer)
    # With such a launcher Lightning would refuse to keep predictions.
    launcher, trainer.strategy._launcher = trainer.strategy._launcher, None
    try:
        with _predicting_whole_batches(trainer):
            results = call()
    finally:
        trainer.strategy._launcher = launcher
    if trainer.state.fn == "predict" and trainer.predict_loop.return_predictions:
        results = _all_predictions(trainer)
    if os.getpid() == caller_pid:  # It joined another launcher's job, so the state is in place.
        return results, None
    state = _TrainerState(trainer, originals)  # On every rank, since a hook may be a collective.
    return (results, state) if pb.local_ordinal() == 0 else (None, None)


@contextlib.contextmanager
def _predicting_whole_batches(trainer: Any) -> Iterator[None]:
    """Deals out batches, not samples, so that the results can be put back in the loader's order."""
    connector = _beside(trainer, "{trainer}.trainer.connectors.data_connector:_DataConnector")
    resolve = required(connector, "_resolve_sampler")

    def resolve_by_batch(
        self: Any, loader: DataLoader[Any], shuffle: bool, mode: Any = None
    ) -> Any:
        batches: Any = loader.batch_sampler
        by_batch = (
            mode == "predict"
            and type(batches) is BatchSampler
            and type(batches.sampler) is SequentialSampler
        )
        if not (by_batch and self._requires_distributed_sampler(loader)):
            return resolve(self, loader, shuffle, mode)
        rank, count = pb.process_index(), pb.process_count()
        return [index for index in batches.sampler if index // batches.batch_size % count == rank]

    module = trainer.lightning_module
    allowed = module.allow_zero_length_dataloader_with_multiple_devices
    connector._resolve_sampler = resolve_by_batch
    if trainer.state.fn == "predict":  # There may be fewer batches than replicas.
        module.allow_zero_length_dataloader_with_multiple_devices = True
    try:
        yield
    finally:
        connector._resolve_sampler = resolve
        module.allow_zero_length_dataloader_with_multiple_devices = allowed


def _all_predictions(trainer: Any) -> list[Any]:
    own = [] if trainer.predict_loop.skip else trainer.predict_loop._predictions
    gathered: list[Any] = [None] * pb.process_count()
    dist.all_gather_object(gathered, pickling.dumps(own, {"the predictions": own}))
    absent = object()
    by_loader = [
        [
            batch
            for turn in itertools.zip_longest(*ranks, fillvalue=absent)
            for batch in turn
            if batch is not absent
        ]
        for ranks in itertools.zip_longest(*map(pickling.unpack, gathered), fillvalue=())
    ]
    return by_loader[0] if len(by_loader) == 1 else by_loader


def _shared_objects(trainer: Any) -> dict[str, object]:
    """What the caller and a worker each have a copy of, by a name that is the same for both."""
    module = trainer.lightning_module
    return {
        "trainer": trainer,
        **{f"module {name}": part for name, part in module.named_modules()},
        **{f"parameter {name}": parameter for name, parameter in module.named_parameters()},
    }


def _metrics_of(trainer: Any) -> tuple[dict[str, Any], ...]:
    return trainer.callback_metrics, trainer.logged_metrics, trainer.progress_bar_metrics


def _savers_of(trainer: Any) -> list[Any]:
    return [callback for callback in trainer.checkpoint_callbacks if hasattr(callback, "dirpath")]


class _Piece:
    """Part of what a worker brings back, pickled apart, so that its failure costs no other."""

    def __init__(
        self, what: str, value: object, originals: dict[str, object] | None = None
    ) -> None:
        self._what = what
        self._pickled = pickling.try_pickle(value, originals)
        self.is_whole = self._pickled is not None

    def open(self, originals: dict[str, object] | None = None, quietly: bool = False) -> Any:
        """`_LOST`, and a warning, if it did not survive the journey."""
        problem = "cannot be pickled"
        try:
            if self._pickled is not None:
                return pickling.unpack(self._pickled, originals)
        except Exception as error:
            problem = f"cannot be unpickled ({error!r})"
        if not quietly:
            warn(f"{self._what} {problem}, so it stays in the workers. The weights have come back.")
        return _LOST


def _pieces(what: str, entries: dict[str, Any]) -> dict[str, _Piece]:
    return {key: _Piece(f"{what} {key!r}", value) for key, value in entries.items()}


def _opened(pieces: dict[str, _Piece]) -> dict[str, Any]:
    return {key: value for key, piece in pieces.items() if (value := piece.open()) is not _LOST}


class _TrainerState:
    """What a stage changed in a worker, to be put into the caller's trainer and module."""

    def __init__(self, trainer: Any, originals: dict[str, object]) -> None:
        self._fitted = trainer.state.fn == "fit"
        checkpoint = (
            trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
            if self._fitted
            else {"state_dict": trainer.strategy.lightning_module_state_dict()}
        )
        self._weights = checkpoint.pop("state_dict")
        # What get_extra_state() gave may be anything.
        others = [key for key, value in self._weights.items() if not torch.is_tensor(value)]
        self._extra_state = _pieces("The state", {key: self._weights.pop(key) for key in others})
        self._callbacks = _pieces("The state of the callback", checkpoint.pop("callbacks", {}))
        checkpoint.pop("hyper_parameters", None)  # The caller has them.
        self._checkpoint = _pieces("The checkpoint's entry", checkpoint)
        self._state = trainer.state
        self._metrics = [_pieces("The metric", each) for each in _metrics_of(trainer)]
        self._directories = [callback.dirpath for callback in _savers_of(trainer)]
        self._versions = [vars(logger).get("_version") for logger in trainer.loggers]
        # For layers that setup() or configure_model() made, and optimizers over the parameters.
        layers = [
            (part, part._modules, part._parameters, part._buffers)
            for part in originals.values()
            if isinstance(part, torch.nn.Module)
        ]
        optimization = (trainer.optimizers, trainer.lr_scheduler_configs)
        self._structure = _Piece("", (layers, optimization), originals)
        if not self._structure.is_whole:
            self._structure = _Piece("", (layers, None), originals)

    def restore(self, trainer: Any) -> None:
        module, strategy = trainer.lightning_module, trainer.strategy
        module.trainer = trainer
        trainer.state = self._state
        structure = self._structure.open(_shared_objects(trainer), quietly=True)
        layers, optimization = ([], None) if structure is _LOST else structure
        for part, modules, parameters, buffers in layers:
            vars(part).update(_modules=modules, _parameters=parameters, _buffers=buffers)
        if optimization:
            strategy.optimizers, strategy.lr_scheduler_configs = optimization
        if structure is _LOST and self._weights.keys() - module.state_dict().keys():
            module.setup(stage=trainer.state.fn)  # They cannot travel, so they are made again.
            module.configure_model()
        trainer.precision_plugin.convert_module(module)
        self._weights.update(_opened(self._extra_state))
        if homeless := module.load_state_dict(self._weights, strict=False).unexpected_keys:
            self._rescue_weights(trainer, homeless)

        for own, metrics in zip(_metrics_of(trainer), self._metrics, strict=True):
            own.update(_opened(metrics))
        for callback, directory in zip(_savers_of(trainer), self._directories, strict=False):
            callback.dirpath = directory
        for logger, version in zip(trainer.loggers, self._versions, strict=False):
            if version is not None:
                logger._version = version
        if self._fitted:
            self._restore_training(trainer, remakes_optimizers=not (optimization or homeless))

    def _rescue_weights(self, trainer: Any, homeless: list[str]) -> None:
        if not self._fitted:
            return
        os.makedirs(trainer.default_root_dir, exist_ok=True)
        descriptor, path = tempfile.mkstemp(".pt", "weights-", trainer.default_root_dir)
        with open(descriptor, "wb") as file:
            torch.save(self._weights, file)
        warn(
            f"The workers made a layer that cannot be pickled, so this process's module has no "
            f"place for {homeless[0]}. All the trained weights are in {path}. To have them in the "
            "module, make that layer in setup() or configure_model()."
        )

    def _restore_training(self, trainer: Any, remakes_optimizers: bool) -> None:
        checkpoint = _opened(self._checkpoint)
        is_whole = checkpoint.keys() == self._checkpoint.keys()
        checkpoint.update(state_dict=self._weights, callbacks=_opened(self._callbacks))
        module, connector = trainer.lightning_module, trainer._checkpoint_connector
        if module.hparams:
            checkpoint["hyper_parameters"] = dict(module.hparams)
        connector._loaded_checkpoint = checkpoint
        try:
            # A hook may want the entry that was lost, which has had its warning.
            with contextlib.suppress(*[] if is_whole else [KeyError]):
                module.on_load_checkpoint(checkpoint)
            connector.restore_datamodule()
            with contextlib.suppress(*[] if is_whole else [KeyError]):
                connector.restore_callbacks()
            connector.restore_precision_plugin_state()
            if "loops" in checkpoint:
                trainer.fit_loop.load_state_dict(checkpoint["loops"]["fit_loop"])
                trainer.fit_loop.on_iteration_done()  # A later fit carries on; it does not resume.
            if remakes_optimizers:
                trainer.strategy.setup_optimizers(trainer)
                if {"optimizer_states", "lr_schedulers"} <= checkpoint.keys():
                    connector.restore_optimizers_and_schedulers()
        finally:
            connector._loaded_checkpoint = {}

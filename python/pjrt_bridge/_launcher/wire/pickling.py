"""Functions, arguments and results as pickles, and saying which part of one cannot be pickled."""

import contextlib
import contextvars
import inspect
import io
import os
import pickle
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import cloudpickle

from pjrt_bridge import _frameworks
from pjrt_bridge._errors import InvalidArgumentError, StatusCode, make_error, system_errors
from pjrt_bridge._frameworks.framework import Journey, RefusedError
from pjrt_bridge._launcher.system import blocks, cpython, memory_files, sharing
from pjrt_bridge._launcher.wire import by_value, main_module
from pjrt_bridge._launcher.wire.parcel import Packing, Parcel

_DEEPEST_SEARCH = 8

# The parcel that is being read, and whether this is the last time.
_reading: contextvars.ContextVar[tuple[Parcel, bool]] = contextvars.ContextVar("reading")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self,
        file: IO[bytes] | Packing,
        journey: Journey,
        last_reducer: Callable[[object], Any] = sharing.refuse_endpoints,
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.definitions = by_value.Reducer()
        self._reducers = [*_frameworks.reducers(journey), last_reducer]

    def reducer_override(self, obj: object) -> Any:
        if issubclass(type(obj), by_value.KINDS):
            return self.definitions(obj, super().reducer_override)
        for reducer in self._reducers:
            if (reduced := reducer(obj)) is not NotImplemented:
                return reduced
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], shared: Mapping[str, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, name: str) -> object:
        return self._shared[name]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(
            "__main__" if module == main_module.WORKER_NAME else module, name
        )
        if (module, name) != ("cloudpickle.cloudpickle", "_class_setstate"):
            return found
        # A class that left by value is coming home. cloudpickle would replace its methods with
        # copies, whose globals are frozen as they were when it left.
        return lambda cls, state: cls if by_value.has_left_from_here(cls) else found(cls, state)


class _Call:
    """Pickles as the result of a call that the reader makes."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._reduced = function, args

    def __reduce__(self) -> Any:
        return self._reduced


class AsItIs:
    """Pickles as an exception, which the reader makes without its `__init__`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        return _new_exception, (type(self._error), self._error.args), vars(self._error)


def _new_exception(kind: type[BaseException], args: tuple[object, ...]) -> BaseException:
    built_in: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    error: BaseException = built_in.__new__(kind, *args)
    error.args = args
    return error


def _read_block(size: int, file: int, offset: int, is_to_map: bool) -> blocks.Block:
    return blocks.Block(_reading.get()[0].descriptors[file], offset, size, is_to_map)


class _Descriptor:
    """multiprocessing's `DupFd`."""

    def __init__(self, index: int) -> None:
        self._index = index

    def detach(self) -> int:
        parcel, is_last = _reading.get()
        return parcel.take(self._index) if is_last else os.dup(parcel.descriptors[self._index])


def _block_writer(parcel: Parcel, kind: type[blocks.Writer]) -> Callable[[int, int, int], object]:
    def new_file() -> tuple[int, int]:
        descriptor = memory_files.create()
        return parcel.add(descriptor, owned=True), descriptor

    writer = kind(new_file)
    return lambda address, size, page_offset: _Call(
        _read_block, size, *writer.write(address, size, page_offset)
    )


def _pack_arguments(value: object, shares_all: bool, restarts: bool) -> tuple[Parcel, set[str]]:
    with Packing() as packing:
        parcel = packing.parcel
        spawning = sharing.Spawning(parcel, _Descriptor, shares_all, restarts)
        write_block = _block_writer(parcel, blocks.ArgumentWriter)
        journey = Journey(False, write_block, parcel.kept.append, shares_all)
        with spawning.in_effect():
            pickler = _Pickler(packing, journey, spawning.reduce)
            # A list is written in order, so the last entry has seen all of the first.
            pickler.dump([value, _Publication(pickler.definitions)])
    parcel.modules, parcel.codes = [*pickler.definitions.modules], pickler.definitions.codes
    return parcel, pickler.definitions.two_valued


class _Publication:
    def __init__(self, definitions: by_value.Reducer) -> None:
        self._definitions = definitions

    def __reduce__(self) -> Any:
        return by_value.publish, (self._definitions.named, self._definitions.packages)


def pack_call(
    fn: object,
    args: Sequence[object],
    warn: Callable[[str], None],
    shares_all: bool = False,
    *,
    restarts: bool = False,
) -> Parcel:
    """What is shared with multiprocessing's children is shared, and the rest is copied. With
    `shares_all`, libraries also share what they would for those children, such as every tensor.
    With `restarts`, what a killed worker could leave locked for the next ones is refused.
    """

    def check(part: object) -> None:
        _pack_arguments(part, shares_all, restarts)[0].close()

    with _naming_culprit({"fn": fn, "args": args}, check):
        parcel, two_valued = _pack_arguments((fn, args), shares_all, restarts)
    for name in sorted(two_valued):
        warn(
            f"{name} has two values in each worker: functions defined at the top of the script see "
            "the one set there, and those that travel by value, such as lambdas, see the one set "
            "under the main guard. Pass it as an argument."
        )
    return parcel


def pack_result(result: object) -> Parcel:
    with _naming_culprit({"the result": result}, lambda part: _pack_result(part).close()):
        return _pack_result(result)


def _pack_result(result: object) -> Parcel:
    with Packing() as packing:
        write_block = _block_writer(packing.parcel, blocks.ResultWriter)
        _Pickler(packing, Journey(True, write_block, is_result=True)).dump([result])
    return packing.parcel


def unpack_parcel(parcel: Parcel, is_last: bool = True) -> Any:
    """Closes the parcel, if this `is_last`."""
    token = _reading.set((parcel, is_last))
    try:
        with parcel.open() as file:
            return _Unpickler(file, {}).load()[0]
    finally:
        _reading.reset(token)
        if is_last:
            parcel.close()


class Results:
    """The parcels that ranks returned, by their ordinals. Each is closed once it has been read."""

    def __init__(self, parcels: Mapping[int, Parcel]) -> None:
        self._parcels = parcels
        self._values: dict[int, Any] = {}

    def unpack(self) -> list[Any]:
        """In order. Wherever an exception cuts it short, the next call goes on from there."""
        for ordinal, parcel in sorted(self._parcels.items()):
            try:
                if ordinal not in self._values:
                    self._values[ordinal] = unpack_parcel(parcel, is_last=False)
            except Exception as error:
                if cpython.is_from_signal_handler(error):
                    raise
                raise make_error(
                    StatusCode.DATA_LOSS,
                    f"Cannot unpickle the result of rank {ordinal}: {error!r}",
                    "Return plain data, or objects whose classes the caller can import.",
                ) from error
            parcel.close()
        return [*self._values.values()]


def _dumps(value: object, shared: Mapping[str, object] | None = None) -> bytes:
    names = {id(item): name for name, item in (shared or {}).items()}

    class Pickler(_Pickler):
        def persistent_id(self, obj: object) -> str | None:
            return names.get(id(obj))

    file = io.BytesIO()
    (Pickler if names else _Pickler)(file, Journey(on_cpu=True)).dump(value)
    return file.getvalue()


def dumps(value: object, parts: Mapping[str, object]) -> bytes:
    """An error names what, of the value's `parts`, cannot be pickled."""
    with _naming_culprit(parts, _dumps):
        return _dumps(value)


def try_pickle(value: object, shared: Mapping[str, object] | None = None) -> bytes | None:
    """The `shared` objects travel as their names, for `unpack` to replace with the reader's own."""
    with contextlib.suppress(Exception):
        return _dumps(value, shared)
    return None


def unpack(pickled: bytes, shared: Mapping[str, object] | None = None) -> Any:
    return _Unpickler(io.BytesIO(pickled), shared or {}).load()


@contextlib.contextmanager
def _naming_culprit(parts: Mapping[str, object], check: Callable[[Any], object]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            with system_errors(f"pickle {' and '.join(parts)}"):
                raise
        path, culprit = _find_culprit(iter(parts.items()), check, _DEEPEST_SEARCH) or ("a value", 0)
        kind = f", a {type(culprit).__name__}" * (path != "a value")
        if isinstance(error, RefusedError):
            raise InvalidArgumentError(f"Cannot send {path}{kind}: {error}", error.advice) from None
        raise InvalidArgumentError(
            f"Cannot pickle {path}{kind}: {error}",
            sharing.advice(culprit)
            or "Arguments and results travel between processes. Make it where it is used.",
        ) from None


def _find_culprit(
    parts: Iterator[tuple[str, object]], check: Callable[[Any], object], depth: int
) -> tuple[str, object] | None:
    for path, part in parts:
        try:
            check(part)
        except Exception:
            if depth and not sharing.advice(part):
                return _find_culprit(_parts_of(path, part), check, depth - 1) or (path, part)
            return path, part
    return None


def _parts_of(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, (list, tuple)):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, dict):
        yield from ((f"{path}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, types.FunctionType):
        if hasattr(value, "__wrapped__"):
            return  # A decorator's own variables would mean nothing to the user.
        names = {name: value.__globals__.get(name) for name in value.__code__.co_names}
        names.update(inspect.getclosurevars(value).nonlocals)
        yield from ((f"{value.__name__}'s variable {name}", item) for name, item in names.items())
    elif isinstance(value, types.MethodType):
        yield f"{path}.__self__", value.__self__
    else:
        yield from (
            (f"{path}.{name}", item) for name, item in getattr(value, "__dict__", {}).items()
        )

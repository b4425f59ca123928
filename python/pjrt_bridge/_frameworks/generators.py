"""Random generators that an import leaves behind, which forks would share.

Those of `random` and NumPy that were given no seed are seeded afresh in each fork. A number that
was drawn cannot be drawn again, so that is reported instead.
"""

import contextlib
import gc
import os
import random
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any

_NUMPY_SEED_BYTES = 16

_reseeders: list[Callable[[], object]] = []


def reseed() -> None:
    for reseeder in _reseeders:
        reseeder()


class Watch:
    """Follows one import. `is_trusted` says whether the code that is now running may draw."""

    def __init__(self, is_trusted: Callable[[], bool], keep_none: Container[str]) -> None:
        self._is_trusted = is_trusted
        self._keep_none = keep_none  # See `Framework.passing_generators`.
        self._unseeded: dict[random.Random, tuple[object, bool]] = {}  # Its state, and its trust.
        self._entropy: dict[int, bool] = {}  # What the system gave, and the taker's trust.
        self._numpy_seed_count = 0  # At most.
        self._globals_before = _state_of_globals()
        self._state_in_framework: object = None  # Of `random`, as a framework's module began.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        seed, urandom, is_active = random.Random.seed, os.urandom, True

        def noting_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, a, version)
            self._unseeded.pop(generator, None)
            # tempfile draws names from one, and makes itself another in a fork.
            if a is None and is_active and sys._getframe(2).f_globals.get("__name__") != "tempfile":
                self._unseeded[generator] = generator.getstate(), self._is_trusted()

        def noting_urandom(size: int, /) -> bytes:
            drawn = urandom(size)
            if is_active:  # A module that imported it by name still calls it in a worker.
                self._entropy[int.from_bytes(drawn, "big")] = self._is_trusted()
            return drawn

        def noting_bits(size: int, /) -> bytes:
            if is_active and size == _NUMPY_SEED_BYTES:
                taker = sys._getframe(2).f_globals.get("__name__")
                self._numpy_seed_count += taker not in self._keep_none
            return noting_urandom(size)

        module: Any = random
        module.Random.seed, module._urandom, os.urandom = noting_seed, noting_bits, noting_urandom
        try:
            yield
        finally:
            module.Random.seed, module._urandom, os.urandom = seed, urandom, urandom
            is_active = False

    def note_import(self, is_frameworks: bool) -> None:
        """Before each module. What is drawn from `random` is forgiven if a framework's module had
        begun just before and one is still running, as when a library imports rich.
        """
        earlier = self._state_in_framework
        now = random.getstate() if earlier or is_frameworks else None
        if earlier and now != earlier and earlier == self._globals_before[0] and self._is_trusted():
            self._globals_before[0] = now
        self._state_in_framework = now if is_frameworks else None

    def finish(self) -> bool:
        """Notes the generators. Returns whether code that is not trusted has used randomness."""
        has_drawn = not self._is_trusted() and _state_of_globals() != self._globals_before
        for generator, (state, is_trusted) in self._unseeded.items():
            _reseeders.append(generator.seed)
            has_drawn |= not is_trusted and generator.getstate() != state
        used = set()
        for bits in self._numpy_generators():
            if isinstance(entropy := _entropy_of(bits), int) and entropy in self._entropy:
                _reseeders.append(bits.__init__)
                used.add(entropy)
                has_drawn |= not self._entropy[entropy] and not _is_untouched(bits)
        return has_drawn or not all(self._entropy[each] for each in self._entropy.keys() - used)

    def _numpy_generators(self) -> list[Any]:
        numpy_random = sys.modules.get("numpy.random")
        if not self._numpy_seed_count or not numpy_random:
            return []
        if self._numpy_seed_count == 1 and _entropy_of(_global_bits(numpy_random)) in self._entropy:
            return [_global_bits(numpy_random)]  # Which spares a search of every object.
        kind = numpy_random.BitGenerator
        return [item for item in gc.get_objects() if issubclass(type(item), kind)]


def _global_bits(numpy_random: Any) -> Any:
    return numpy_random.mtrand._rand._bit_generator


def _entropy_of(bits: Any) -> object:
    return getattr(bits._seed_seq, "entropy", None)  # Without the underscore since NumPy 1.25.


def _is_untouched(bits: Any) -> bool:
    return bool(type(bits)(bits._seed_seq).random_raw() == _copy(bits).random_raw())


def _copy(bits: Any) -> Any:
    copy = type(bits)(0)
    copy.state = bits.state
    return copy


def _state_of_globals() -> list[object]:
    """Changes when a global generator is seeded or drawn from, but not when it is first made."""
    states: list[object] = [random.getstate()]
    if numpy_random := sys.modules.get("numpy.random"):
        bits = _global_bits(numpy_random)
        if _entropy_of(bits) is None or not _is_untouched(bits):
            states.append(_copy(bits).random_raw())
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        seed, state = generator.initial_seed(), generator.get_state()
        # The seed that torch picks for itself has 53 random bits.
        if seed < 1 << 32 or not state.equal(type(generator)().manual_seed(seed).get_state()):
            states.append(state.tolist())
    return states

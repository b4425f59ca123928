"""A launch's options, checked before anything starts."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._values import EnvironmentChanges

Preload = bool | str | Iterable[str] | None

_RANK_VARIABLES = {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK"}


@dataclass(frozen=True)
class Settings:
    timeout: float | None = None
    grace_period: float = 5.0
    env: EnvironmentChanges = field(default_factory=dict)
    log_dir: Path | None = None
    tag_output: bool = False
    # The modules named, False for fresh interpreters, or None to choose them.
    preload: tuple[str, ...] | bool | None = None
    max_restarts: int = 0
    numa_binding: str | None = None  # The core checks it.
    stall_timeout: float | None = None
    keep_warm: float | None = None  # Seconds. With None, PJRT_BRIDGE_KEEP_WARM decides.
    # Given a local rank and 1 or 2, whether that stream reaches the caller's. By default all do.
    shows: Callable[[int, int], bool] | None = None
    tag: Callable[[int, int], str] | None = None  # Given a rank and a local rank, in place of ours.

    @classmethod
    def checked(
        cls,
        *,
        timeout: float | str | None = None,
        grace_period: float | str = grace_period,
        env: Mapping[str, str | None] | None = None,
        log_dir: str | os.PathLike[str] | None = None,
        tag_output: bool = False,
        preload: Preload = None,
        max_restarts: int | str = 0,
        numa_binding: str | None = None,
        stall_timeout: float | str | None = None,
    ) -> "Settings":
        return cls(
            None if timeout is None else seconds("timeout", timeout, allow_zero=False),
            seconds("grace_period", grace_period, allow_zero=True),
            _environment({} if env is None else env),
            None if log_dir is None else _directory(log_dir),
            bool(tag_output),
            _modules(preload),
            whole_number("max_restarts", max_restarts),
            numa_binding,
            None if stall_timeout is None else seconds("stall_timeout", stall_timeout, False),
        )

    def changed(self) -> list[str]:
        """The names of the options that are not at their defaults."""
        default = Settings()
        return [f.name for f in fields(self) if getattr(self, f.name) != getattr(default, f.name)]


def seconds(name: str, value: Any, allow_zero: bool) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not isinstance(value, bool) and (number > 0 or (allow_zero and number == 0)):
        return number
    raise InvalidArgumentError(
        f"Cannot use {name}={value!r}.",
        f"Pass a number of seconds, {'0 or more' if allow_zero else 'above 0'}.",
    )


def whole_number(name: str, value: object, least: int = 0) -> int:
    text = str(value).strip()
    if text.isdecimal() and len(text) < 19 and int(text) >= least:
        return int(text)
    raise InvalidArgumentError(
        f"Cannot use {name}={value!r}.", f"Pass a whole number, {least} or more."
    )


def _directory(log_dir: object) -> Path:
    try:
        return Path(_text("log_dir", log_dir)).expanduser()
    except RuntimeError as error:
        if isinstance(error, InvalidArgumentError):
            raise
        raise InvalidArgumentError(
            f"Cannot use log_dir={log_dir!r}: there is no such home directory.",
            "For your own, begin it with ~/.",
        ) from None


def _text(what: str, value: object) -> str:
    if isinstance(value, (str, int, float, os.PathLike)) and "\0" not in str(value):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    raise InvalidArgumentError(
        f"Cannot use this {type(value).__name__} as {what}.",
        "Pass a string without NUL characters.",
    )


def _environment(env: object) -> EnvironmentChanges:
    if not isinstance(env, Mapping):
        raise InvalidArgumentError(f"env must be a dict, not a {type(env).__name__}.")
    changes: EnvironmentChanges = {}
    for key, value in env.items():
        name = _text("a name in env", key)
        if not name or "=" in name:
            raise InvalidArgumentError(f"{name!r} in env is not a variable's name.")
        changes[name] = None if value is None else _text(f"env[{name!r}]", value)
        if name in _RANK_VARIABLES and changes[name] not in (None, os.environ.get(name)):
            raise InvalidArgumentError(
                f"env cannot set {name}: the launch sets it for each worker.",
                "Choose the number of workers with nprocs or devices.",
            )
    return changes


def _modules(preload: object) -> tuple[str, ...] | bool | None:
    if preload is None or preload is True:
        return None
    if preload is False:
        return False
    is_list = isinstance(preload, Iterable) and not isinstance(preload, str)
    entries = [*preload] if is_list else [preload]  # type: ignore[misc]
    names = tuple(name for entry in entries for name in str(entry).replace(",", " ").split())
    if all(part.isidentifier() for name in names for part in name.split(".")):
        return names
    raise InvalidArgumentError(
        f"Cannot use preload={preload!r}.", 'Pass module names, such as ["torch"], or False.'
    )


def template_lifetime(settings: Settings, environment: Mapping[str, str]) -> tuple[bool, float]:
    """Whether the template is kept warm, and how long it waits for another launch."""
    if settings.keep_warm is not None:
        return True, settings.keep_warm
    name = "PJRT_BRIDGE_KEEP_WARM"
    if text := environment.get(name, "").strip():
        return True, seconds(name, text, allow_zero=True)
    name = "PJRT_BRIDGE_TEMPLATE_IDLE_SECONDS"
    return False, seconds(name, environment.get(name, "").strip() or 600, allow_zero=True)

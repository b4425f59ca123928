"""The caller's side of template processes: starting, reusing, replacing and dismissing them."""

import atexit
import contextlib
import os
import resource
import selectors
import signal
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pjrt_bridge._errors import DeadlineExceededError, InvalidArgumentError, UnavailableError
from pjrt_bridge._launcher import processes
from pjrt_bridge._launcher.caller.requests import Patience
from pjrt_bridge._launcher.caller.writer import say
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.messages import Accepted, LaunchOrder, Refused, TemplateOrder

# Enough for a template that has ended, then one that refuses, then a killed one, then a good one.
_ATTEMPTS = 4
_SECONDS_TO_EXIT = 2


def _inherited_state() -> tuple[object, ...]:
    """What else a child takes from the caller, and keeps if the caller changes it."""
    status = Path("/proc/self/status").read_bytes().splitlines()
    limits = (
        resource.RLIMIT_NOFILE,
        resource.RLIMIT_AS,
        resource.RLIMIT_STACK,
        resource.RLIMIT_CORE,
    )
    return (
        [line for line in status if line.startswith((b"Umask", b"Uid", b"Gid", b"Groups"))],
        os.sched_getaffinity(0),
        os.getpriority(os.PRIO_PROCESS, 0),
        [resource.getrlimit(limit) for limit in limits],
    )


@dataclass
class Recipe:
    """A template serves launches for as long as their recipes are equal."""

    command: list[str]
    environment: dict[str, str]
    preloads: tuple[str, ...]
    forbidden: tuple[str, ...]
    inherited: tuple[object, ...] = field(default_factory=_inherited_state)


class _Template:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.launch_count = 0
        self.ready = False
        self.channel, theirs = Channel.pair()
        self._printed = b""
        with contextlib.closing(theirs):
            # In a session of its own: the terminal's signals reach the workers through the caller.
            self._process = subprocess.Popen(
                recipe.command,
                env=recipe.environment,
                stdin=theirs.fileno(),
                # A pipe, since Python would go on believing a file seekable in every worker.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        assert self._process.stdout
        self._output = self._process.stdout
        self.channel.send(TemplateOrder(os.getpid(), recipe.preloads, recipe.forbidden))

    def submit(self, launch: LaunchOrder, descriptors: list[int], patience: Patience) -> object:
        """Accepted, Refused, or None if the template has ended."""
        if not self.ready:
            self._read_output(patience)
            answer = self._answer(patience)
            if not isinstance(answer, Accepted):
                return answer
            self.ready = True
        self.channel.send(launch, descriptors)
        # It answers at once and then forks, so the answer is worth having even if time is up.
        return self.channel.receive()[0] if self.channel.wait(1) else self._answer(patience)

    def _answer(self, patience: Patience) -> object:
        if not any(map(self.channel.wait, patience.slices())):
            raise _too_slow(self.recipe)
        return self.channel.receive()[0]

    def _read_output(self, patience: Patience) -> None:
        """Keeps the end of what the template prints, until it has something to say."""
        with selectors.PollSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            selector.register(self.channel, selectors.EVENT_READ)
            for seconds in patience.slices():
                ready = [key.fileobj for key, _ in selector.select(seconds)]
                data = self._output.read(65536) if self._output in ready else b""
                self._printed = (self._printed + data)[-4096:]
                if ready and not data:
                    return

    def output(self) -> str:
        return self._printed.decode(errors="replace").strip()

    def end(self) -> None:
        """For a template that no launch is using."""
        try:
            self.channel.hang_up()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_EXIT if self.ready else 0.1)
        finally:
            if self._process.poll() is None:  # With whatever a hanging preload has started.
                processes.send_signal([-self._process.pid], signal.SIGKILL)
            self._process.wait()
            self.forget()

    def forget(self) -> None:
        self.channel.close()
        self._output.close()
        self._process.returncode = self._process.returncode or 0


def _too_slow(recipe: Recipe) -> DeadlineExceededError:
    importing = f", while importing {', '.join(recipe.preloads)}" if recipe.preloads else ""
    return DeadlineExceededError(
        f"The timeout passed before any worker had started{importing}.",
        "The timeout includes start-up: raise it.",
    )


class _Pool:
    def __init__(self) -> None:
        # Held while a template starts or answers, which can take seconds.
        self.submitting = threading.Lock()
        self._lock = threading.RLock()  # Guards the rest, and every launch_count.
        self.templates: list[_Template] = []
        self._current: _Template | None = None  # The one that the next launch may reuse.
        self._refused: list[Recipe] = []

    def submit(
        self, recipe: Recipe, launch: LaunchOrder, descriptors: list[int], patience: Patience
    ) -> _Template:
        """The template that accepted the launch. The caller must `release` it."""
        for _ in range(_ATTEMPTS):
            if recipe in self._refused:
                recipe, launch = replace(recipe, preloads=()), replace(launch, fresh=True)
            template, answer = self._acquire(recipe), None
            try:
                answer = template.submit(launch, descriptors, patience)
                if isinstance(answer, Accepted):
                    return template
                output = template.output()
            finally:
                if not isinstance(answer, Accepted):
                    self.release(template, keep=False)
            if answer is None and not template.ready and recipe.preloads:
                answer = Refused(f"the interpreter died. {output}".strip(" ."))
            if isinstance(answer, Refused):
                self._refuse(recipe, answer)
        raise UnavailableError(
            f"Cannot start {recipe.command[0]} for the workers. {output}".strip(),
            "Check that it runs in the workers' environment.",
        )

    def _acquire(self, recipe: Recipe) -> _Template:
        with self._lock:
            if self._current is None or self._current.recipe != recipe:
                self.dismiss_idle()
                try:
                    self._current = _Template(recipe)
                except OSError as error:
                    raise UnavailableError(f"Cannot start {recipe.command[0]}: {error}") from None
                self.templates.append(self._current)
            self._current.launch_count += 1
            return self._current

    def _refuse(self, recipe: Recipe, refusal: Refused) -> None:
        if refusal.missing_module:
            raise InvalidArgumentError(
                f"Cannot preload {refusal.missing_module}: there is no such module.",
                "Correct its name, or install it.",
            )
        self._refused.append(recipe)
        say(
            "workers start as fresh interpreters, which is slower. "
            f"In preloading {', '.join(recipe.preloads)}, {refusal.reason}."
        )

    def release(self, template: _Template, keep: bool) -> None:
        with self._lock:
            template.launch_count -= 1
            if template is self._current and not keep:
                self._current = None
            if template is not self._current and template.launch_count == 0:
                self._end(template)

    def dismiss_idle(self) -> None:
        with self._lock:
            if self._current and self._current.launch_count == 0:
                template, self._current = self._current, None
                self._end(template)

    def _end(self, template: _Template) -> None:
        self.templates.remove(template)
        template.end()


_pool = _Pool()


@contextlib.contextmanager
def running(
    recipe: Recipe, launch: LaunchOrder, descriptors: list[int], patience: Patience
) -> Iterator[None]:
    """Has a template start the launch. One for fresh interpreters does not stay afterwards."""
    pool = _pool
    if not any(pool.submitting.acquire(timeout=seconds) for seconds in patience.slices()):
        raise _too_slow(recipe)
    try:
        template = pool.submit(recipe, launch, descriptors, patience)
    finally:
        pool.submitting.release()
    try:
        yield
    finally:
        pool.release(template, keep=not launch.fresh)


@atexit.register
def dismiss_idle() -> None:
    _pool.dismiss_idle()


def _forget_parents_templates() -> None:
    global _pool
    for template in _pool.templates:
        template.forget()
    _pool = _Pool()


os.register_at_fork(after_in_child=_forget_parents_templates)

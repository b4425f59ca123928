"""The caller's hold on one template: starting or finding it, asking it, and letting it go."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from pjrt_bridge import native
from pjrt_bridge._errors import DeadlineExceededError, Error, UnavailableError
from pjrt_bridge._launcher.control.requests import StartDeadline
from pjrt_bridge._launcher.system import cpython, imports, proc, processes, title
from pjrt_bridge._launcher.wire import kept, listing
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.forecast import Kind, LeftOut
from pjrt_bridge._launcher.wire.messages import (
    Importing,
    LaunchOrder,
    Needs,
    Ready,
    Recipe,
    TemplateOrder,
    Unfit,
)

_GETENV_LOG = str(Path(native.__file__).with_name("lib") / "libgetenv_log.so")
_SECONDS_TO_EXIT = 2
# A template that is silent for this long, and does not say that it is at work, is stuck.
_SECONDS_TO_ANSWER = 2
_SECONDS_FOR_OTHERS = 30  # How long to wait while it works for another caller.


class Template:
    """One thread at a time may ask it."""

    def __init__(self, recipe: Recipe, channel: Channel, pid: int, is_kept: bool) -> None:
        self.recipe = recipe
        self.pid = pid
        self.is_kept = is_kept
        self.launch_count = 0
        self.last_words = ""  # What it printed, if its interpreter could not start.
        self._channel = channel
        self._process: subprocess.Popen[bytes] | None = None  # The process, if we started it.
        self.is_new = False

    @classmethod
    def find(cls, recipe: Recipe, address: str) -> "Template | None":
        found = kept.connect(address)
        return cls(recipe, *found, is_kept=True) if found else None

    @classmethod
    def start(cls, needs: Needs, addresses: tuple[str, ...]) -> "Template":
        """With `addresses`, it is kept warm."""
        command = cpython.python_command("pjrt_bridge._launcher.template.serving", needs.sys_path)
        ours, theirs = Channel.pair()
        log = os.open(_GETENV_LOG, os.O_RDONLY)  # LD_PRELOAD could not name a path with a space.
        loaded = f"{needs.environment.get('LD_PRELOAD', '')} {proc.path_to(log)}".strip()
        environment = {**needs.environment, **title.ROOM, "LD_PRELOAD": loaded}
        try:
            # In a session of its own: the terminal's signals reach the workers through the caller.
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=theirs.fileno(),
                # A pipe, since Python would go on believing a file seekable in every worker.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=[log],
                start_new_session=True,
            )
        except OSError as error:
            ours.close()
            raise UnavailableError(f"Cannot start {command[0]}: {error}") from None
        finally:
            theirs.close()
            os.close(log)
        assert process.stdout
        os.set_blocking(process.stdout.fileno(), False)
        ours.send(TemplateOrder(os.getpid(), needs.recipe, addresses, log))
        template = cls(needs.recipe, ours, process.pid, is_kept=bool(addresses))
        template._process, template.is_new = process, True
        return template

    def get_ready(self, needs: Needs, directory: int, start_by: StartDeadline) -> object:
        """Ready or Unfit. Anything else means that it has ended, is stuck, is busy for too long
        with another caller, or is of another version.
        """
        self._channel.send(needs, [directory])
        answer = self._answer(needs, start_by, _SECONDS_FOR_OTHERS)
        importing = None
        while answer == 0 or isinstance(answer, Importing):
            importing = answer.name if isinstance(answer, Importing) else None
            answer = self._answer(needs, start_by, None)
        if importing and answer is None:
            return Unfit("it died", left_out=LeftOut(importing, "the template died of that import"))
        self.is_new &= not isinstance(answer, Ready)
        if isinstance(answer, Ready):
            self.pid = answer.pid
        return answer

    def launch(
        self, needs: Needs, launch: LaunchOrder, descriptors: list[int], start_by: StartDeadline
    ) -> object:
        """Accepted if it has begun. Otherwise it never will."""
        self._channel.send(launch, descriptors)
        # It answers at once and then forks, so the answer is worth having even if time is up.
        return self._receive() if self._channel.wait(1) else self._answer(needs, start_by, None)

    def _answer(self, needs: Needs, start_by: StartDeadline, at_most: float | None) -> object:
        started = busy_at = time.monotonic()
        for seconds in start_by.slices():
            has_answer = self._channel.wait(seconds)
            self._read_output()
            if has_answer:
                return self._receive()
            now = time.monotonic()
            if self.is_new or self._is_at_work():
                busy_at = now
            if now > busy_at + _SECONDS_TO_ANSWER:
                self._kill()  # Else it would keep its address, and any pipe that we have sent it.
                return None
            if at_most and not self.is_new and now > started + at_most:
                return None
        raise too_slow(needs)

    def _is_at_work(self) -> bool:
        """Also true if it has gone, since the channel will then end, and nothing needs killing."""
        state = listing.templates([self.pid]).get(self.pid)
        return (state is None or state.is_busy) and not proc.is_stopped(self.pid)

    def _receive(self) -> object:
        try:
            return self._channel.receive()[0]
        except Error:
            raise
        except Exception:  # It is of another version, whose messages mean nothing here.
            return None

    def _read_output(self) -> None:
        if self.is_new and self._process and self._process.stdout:
            printed = self._process.stdout.read(65536) or b""
            self.last_words = (self.last_words + printed.decode(errors="replace"))[-4096:]

    def _kill(self) -> None:
        """Kills its process group, and so what a hanging import has started, but no keeper."""
        with contextlib.suppress(ProcessLookupError):
            group = self._process.pid if self._process else os.getpgid(self.pid)
            processes.send_signal([-group], signal.SIGKILL)

    def let_go(self, and_wait: bool = False) -> None:
        """Ends a private template, and only disconnects from one that is kept warm. If that one is
        retiring, `and_wait` waits briefly for its end.

        No launch of ours may be using it.
        """
        give_up_at = time.monotonic() + _SECONDS_TO_EXIT
        try:
            if not self.is_kept:
                self._channel.hang_up()
            if and_wait or not self.is_kept:
                while self._channel.wait(max(give_up_at - time.monotonic(), 0)):
                    if self._receive() is None:
                        break
                while proc.is_alive(self.pid) and time.monotonic() < give_up_at:
                    time.sleep(0.001)
        finally:
            if self._process:
                if not self.is_kept or self.is_new:
                    self._kill()
                self._process.wait()
            self.forget()

    def forget(self) -> None:
        self._channel.close()
        if self._process and self._process.stdout:
            self._process.stdout.close()
            self._process.returncode = self._process.returncode or 0


def too_slow(needs: Needs) -> DeadlineExceededError:
    modules = [event.name for event in needs.forecast.events if event.kind is Kind.PRELOAD]
    packages = ", ".join(dict.fromkeys(map(imports.package_of, modules)))
    importing = f", while importing {packages}" if packages else ""
    return DeadlineExceededError(
        f"The timeout passed before any worker had started{importing}.",
        "The timeout includes start-up: raise it.",
    )

"""Which template starts a launch: one of this process's, one that is kept warm, or a new one."""

import atexit
import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pjrt_bridge import _frameworks
from pjrt_bridge._errors import InvalidArgumentError, UnavailableError
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.caller.requests import Patience
from pjrt_bridge._launcher.caller.template import Template, too_slow
from pjrt_bridge._launcher.caller.writer import say
from pjrt_bridge._launcher.wire import kept
from pjrt_bridge._launcher.wire.messages import (
    Accepted,
    LaunchDescriptors,
    LaunchOrder,
    Needs,
    Ready,
    Unfit,
)

# A new template fails only if it is killed, or if its interpreter cannot start.
_NEW_TEMPLATES_TRIED = 3
# Jobs that import different libraries each keep a template, up to this many.
_MOST_REUSABLE = 3

_logger = logging.getLogger("pjrt_bridge")


@dataclass
class Submission:
    needs: Needs
    launch: LaunchOrder
    descriptors: list[int]  # The launch's.
    patience: Patience
    keep_warm: bool  # Whether to use templates that are kept warm, and to leave one.


class _Pool:
    def __init__(self) -> None:
        # Held while a template starts or answers, which can take seconds.
        self.submitting = threading.Lock()
        self._lock = threading.RLock()  # Guards the rest, and every launch_count.
        self.templates: list[Template] = []
        self._reusable: list[Template] = []  # The private ones that the next launch may try.
        self._said: set[tuple[int, str]] = set()

    def submit(self, submission: Submission) -> Template:
        """The template that accepted the launch. The caller must `release` it."""
        last_words = ""
        for template, needs in self._candidates(submission):
            answer = None
            try:
                answer = self._offer(template, needs, submission)
            finally:
                if not isinstance(answer, Accepted):
                    self.release(template, keep=isinstance(answer, Unfit) and answer.suits_others)
            if isinstance(answer, Accepted):
                return template
            if isinstance(answer, Unfit) and _logger.isEnabledFor(logging.INFO):
                say(f"template {template.pid} is not reused: {answer.reason}.", logging.INFO)
            last_words = template.last_words
        raise UnavailableError(
            f"Cannot start {needs.recipe.interpreter[0]} for the workers. {last_words}".strip(),
            "Check that it runs in the workers' environment.",
        )

    def _candidates(self, submission: Submission) -> Iterator[tuple[Template, Needs]]:
        """Each is held for the caller, with what to ask of it."""
        needs = submission.needs
        addresses = kept.addresses(needs.recipe) if submission.keep_warm else ()
        for address in addresses:
            if found := Template.find(needs.recipe, address):
                yield self._hold(found), replace(needs, or_retire=address == addresses[-1])
        for template in [*self._reusable]:
            with self._lock:
                if template not in self._reusable:
                    continue
                self._hold(template)
            if template.recipe == needs.recipe and not addresses:
                yield template, needs
            else:
                self.release(template, keep=False)
        for template in self._reusable[_MOST_REUSABLE - 1 :]:
            self._dismiss(template)
        for _ in range(_NEW_TEMPLATES_TRIED):
            template = self._hold(Template.start(needs, addresses if needs.idle_seconds else ()))
            if not template.is_kept:
                self._reusable.append(template)
            yield template, needs

    def _offer(self, template: Template, needs: Needs, submission: Submission) -> object:
        given = LaunchDescriptors(*submission.descriptors[: len(LaunchDescriptors._fields)])
        answer = template.get_ready(needs, given.directory, submission.patience)
        if not isinstance(answer, Ready):
            return answer
        self._tell_of_omissions(answer, needs)
        return template.launch(
            needs, submission.launch, submission.descriptors, submission.patience
        )

    def _tell_of_omissions(self, ready: Ready, needs: Needs) -> None:
        """Only a library that the user named, or a framework, is worth a warning."""
        named = needs.recipe.named
        for each in ready.left_out:
            module = each.module.replace(":", ".")
            if each.is_missing:
                if asked := [name for name in named or () if f"{name}.".startswith(f"{module}.")]:
                    raise InvalidArgumentError(
                        f"Cannot preload {asked[0]}: there is no such module.",
                        "Correct its name, or install it.",
                    )
            elif (ready.pid, module) not in self._said:
                self._said.add((ready.pid, module))
                is_foreseen = each.module in (*needs.forecast.certain, *needs.forecast.likely)
                is_framework = _frameworks.describes(imports.package_of(module))
                say(
                    f"each worker imports {module} for itself, which is slower. "
                    f"In preloading it, {each.reason}.",
                    logging.WARNING if named or (is_framework and is_foreseen) else logging.INFO,
                )

    def _hold(self, template: Template) -> Template:
        with self._lock:
            if template not in self.templates:
                self.templates.append(template)
            template.launch_count += 1
            return template

    def release(self, template: Template, keep: bool, and_wait: bool = False) -> None:
        with self._lock:
            template.launch_count -= 1
            if not keep and template in self._reusable:
                self._reusable.remove(template)
            if template not in self._reusable and template.launch_count == 0:
                self.templates.remove(template)
                template.let_go(and_wait)

    def _dismiss(self, template: Template) -> None:
        with self._lock:
            if template in self._reusable:
                self.release(self._hold(template), keep=False)

    def dismiss_idle(self) -> None:
        with self._lock:
            for template in [*self._reusable]:
                if template.launch_count == 0:
                    self._dismiss(template)


_pool = _Pool()


@contextlib.contextmanager
def running(submission: Submission) -> Iterator[None]:
    """Has a template start the launch. One for fresh interpreters does not stay afterwards."""
    pool, waits = _pool, submission.patience.slices()
    if not any(pool.submitting.acquire(timeout=seconds) for seconds in waits):
        raise too_slow(submission.needs)
    try:
        template = pool.submit(submission)
    finally:
        pool.submitting.release()
    try:
        yield
    finally:
        stays = bool(submission.needs.idle_seconds)
        pool.release(template, keep=stays and not submission.launch.fresh, and_wait=not stays)


@atexit.register
def dismiss_idle() -> None:
    _pool.dismiss_idle()


def _forget_parents_templates() -> None:
    global _pool
    for template in _pool.templates:
        template.forget()
    _pool = _Pool()


os.register_at_fork(after_in_child=_forget_parents_templates)

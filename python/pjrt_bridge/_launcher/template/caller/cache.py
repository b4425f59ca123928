"""Which template starts a launch: one of this process's, one that is kept warm, or a new one."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pjrt_bridge import native
from pjrt_bridge._errors import UnavailableError
from pjrt_bridge._launcher.control.requests import StartDeadline
from pjrt_bridge._launcher.template.caller import explaining
from pjrt_bridge._launcher.template.caller.handle import Template, too_slow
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


@dataclass
class Submission:
    needs: Needs
    launch: LaunchOrder
    descriptors: list[int]  # The launch's.
    start_by: StartDeadline
    keep_warm: bool  # Whether to use templates that are kept warm, and to leave one.


class _Cache:
    def __init__(self) -> None:
        # Held while a template starts or answers, which can take seconds.
        self.submitting = threading.Lock()
        self._lock = threading.RLock()  # Guards the rest, and every launch_count.
        self.templates: list[Template] = []
        self._reusable: list[Template] = []  # The private ones for later launches, latest first.

    def submit(self, submission: Submission) -> Template:
        """The template that accepted the launch. The caller must `release` it."""
        needs = submission.needs
        addresses = kept.addresses(needs.recipe) if submission.keep_warm else ()
        if template := self._try_kept(addresses, submission) or self._try_own(
            addresses, submission
        ):
            return template
        deaths, last_words = 0, ""
        while deaths < _NEW_TEMPLATES_TRIED:
            template = Template.start(needs, addresses if needs.idle_seconds else ())
            if not template.is_kept and not submission.launch.fresh:
                self._reusable.insert(0, template)
            answer = self._offer(template, needs, submission)
            if isinstance(answer, Accepted):
                for oldest in self._reusable[_MOST_REUSABLE:]:
                    self._dismiss(oldest)
                return template
            if isinstance(answer, Unfit) and answer.left_out:
                if answer.left_out in needs.left_out:  # Leaving it out has not helped.
                    needs = replace(needs, forecast=needs.forecast._replace(events=()))
                needs = replace(needs, left_out=(*needs.left_out, answer.left_out))
            else:
                deaths, last_words = deaths + 1, template.last_words
        raise UnavailableError(
            f"Cannot start {needs.recipe.interpreter[0]} for the workers. {last_words}".strip(),
            "Check that it runs in the workers' environment.",
        )

    def _try_kept(self, addresses: tuple[str, ...], submission: Submission) -> Template | None:
        """If none suits and every address is taken, the one that was used longest ago retires."""
        needs, last_used = submission.needs, {}
        for address in addresses:
            if template := Template.find(needs.recipe, address):
                answer = self._offer(template, needs, submission)
                if isinstance(answer, Accepted):
                    return template
                if isinstance(answer, Unfit) and answer.last_used:
                    last_used[address] = answer.last_used
        if needs.idle_seconds and 0 < len(last_used) == len(addresses):
            oldest = Template.find(needs.recipe, min(last_used, key=last_used.__getitem__))
            answer = oldest and self._offer(oldest, replace(needs, or_retire=True), submission)
            return oldest if isinstance(answer, Accepted) else None
        return None

    def _try_own(self, addresses: tuple[str, ...], submission: Submission) -> Template | None:
        for template in [] if addresses else [*self._reusable]:
            with self._lock:
                if template not in self._reusable or template.recipe != submission.needs.recipe:
                    continue
                self._hold(template)
            try:
                answer = self._offer(template, submission.needs, submission)
            finally:
                self.release(template, keep=True)
            if isinstance(answer, Accepted):
                with self._lock:
                    self._reusable.sort(key=lambda each: each is not template)
                return template
        return None

    def _offer(self, template: Template, needs: Needs, submission: Submission) -> object:
        """Returns the template's answer. If that is Accepted, the template stays held."""
        given = LaunchDescriptors(*submission.descriptors[: len(LaunchDescriptors._fields)])
        answer, is_new = None, self._hold(template).is_new
        try:
            ready = template.get_ready(needs, given.directory, submission.start_by)
            if isinstance(ready, Ready):
                explaining.explain(ready, needs, is_new, submission.keep_warm)
                order = submission.launch, submission.descriptors
                ready = template.launch(needs, *order, submission.start_by)
            answer = ready
        finally:
            if not isinstance(answer, Accepted):
                self.release(template, keep=isinstance(answer, Unfit) and bool(answer.last_used))
        if isinstance(answer, Unfit) and not is_new:
            explaining.inform(f"template {template.pid} is not reused: {answer.reason}.")
        return answer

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


_cache = _Cache()


@contextlib.contextmanager
def running(submission: Submission) -> Iterator[None]:
    """Has a template start the launch, and holds it for the block. A template that was started for
    a launch of fresh interpreters ends with the block.
    """
    cache, waits = _cache, submission.start_by.slices()
    if not any(cache.submitting.acquire(timeout=seconds) for seconds in waits):
        raise too_slow(submission.needs)
    try:
        template = cache.submit(submission)
    finally:
        cache.submitting.release()
    try:
        yield
    finally:
        stays = bool(submission.needs.idle_seconds)
        cache.release(template, keep=stays, and_wait=not stays)


@atexit.register
def dismiss_idle() -> None:
    _cache.dismiss_idle()


def _forget_parents_templates() -> None:
    global _cache
    for template in _cache.templates:
        template.forget()
    _cache = _Cache()


native._on_shutdown.append(dismiss_idle)
os.register_at_fork(after_in_child=_forget_parents_templates)

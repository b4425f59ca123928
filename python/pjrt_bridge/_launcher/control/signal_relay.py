"""Passing the caller's signals on to its launches. The handler is in signal_relay.cc."""

import contextlib
import contextvars
import signal
from collections.abc import Iterator

from pjrt_bridge import native
from pjrt_bridge._launcher.system import cpython
from pjrt_bridge._launcher.wire.channel import Channel

_term_handler_when_asked: contextvars.ContextVar[object] = contextvars.ContextVar("term_handler")


def supervising_context() -> contextvars.Context:
    """A copy of this thread's context, for the thread that will supervise a launch. A handler that
    is set from now on counts as set during the launch, though the relay has yet to start.
    """
    context = contextvars.copy_context()
    context.run(_term_handler_when_asked.set, signal.getsignal(signal.SIGTERM))
    return context


@contextlib.contextmanager
def relaying_signals(channel: Channel) -> Iterator[None]:
    """Has each signal that is meant for workers sent on the channel, as a bare byte."""
    cpython.route_signal_handlers(native._set_signal_handler)
    handler = signal.getsignal(signal.SIGTERM)
    native._start_signal_relay(channel.fileno(), _term_handler_when_asked.get(handler), handler)
    try:
        yield
    finally:
        native._stop_signal_relay(channel.fileno())

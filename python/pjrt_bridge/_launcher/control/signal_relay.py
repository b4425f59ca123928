"""Passing the caller's signals on to its launches. The handler is in signal_relay.cc."""

import contextlib
from collections.abc import Iterator

from pjrt_bridge import native
from pjrt_bridge._launcher.wire.channel import Channel


@contextlib.contextmanager
def relaying_signals(channel: Channel) -> Iterator[None]:
    """Has each signal that is meant for workers sent on the channel, as a bare byte."""
    native._start_signal_relay(channel.fileno())
    try:
        yield
    finally:
        native._stop_signal_relay(channel.fileno())

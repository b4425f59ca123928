"""The caller's channels to lasting workers."""

import threading

from pjrt_bridge._launcher.wire.channel import Channel

SECONDS_BETWEEN_LOOKS = 0.05  # The longest that `answers.receive` waits.


class Line:
    """The supervising thread connects it. Any thread may hang up."""

    def __init__(self) -> None:
        self.answers, self._theirs = Channel.pair()
        self.answers.limit_waits(SECONDS_BETWEEN_LOOKS)
        self.replicas: dict[int, Channel] = {}  # By rank.
        self.attendants: list[Channel] = []
        self.is_open = True
        self.connected = threading.Lock()  # Held until all are.
        self.connected.acquire()
        self._lock = threading.RLock()

    def connect(self, ranks: list[int], descriptors: list[int], process_count: int) -> None:
        """Adds the channels of one worker. The line is connected once `process_count` have come."""
        attendant, *replicas = map(Channel, descriptors)
        attendant.send("answers", [self._theirs.fileno()])
        with self._lock:
            self.replicas.update(zip(ranks, replicas, strict=True))
            self.attendants.append(attendant)
            for channel in () if self.is_open else replicas:
                channel.hang_up()
        if len(self.attendants) == process_count:
            self.connected.release()

    def hang_up(self) -> None:
        """Each replica ends once it has answered what it was sent."""
        with self._lock:
            was_open, self.is_open = self.is_open, False
            for channel in self.replicas.values() if was_open else ():
                channel.hang_up()

    def close(self) -> None:
        """For when the workers are gone, and no call is being made."""
        with self._lock:
            self.is_open = False
            for channel in (self.answers, self._theirs, *self.replicas.values(), *self.attendants):
                channel.close()

"""The workers' way to the caller's resource tracker, which removes leaked shared memory."""

import contextlib
import os
from multiprocessing import resource_tracker

from pjrt_bridge._launcher.system import family


class TrackerPipe:
    """A tracker is a process that lasts as long as the caller, and most jobs need none. If none is
    running, workers write to a pipe of ours, and it is started when they first do.
    """

    def __init__(self, lent: contextlib.ExitStack) -> None:
        """`lent` closes the workers' end."""
        self.ours: int | None = None
        if (running := family.running_tracker()) is not None:
            self.theirs = os.dup(running)
        else:
            self.ours, self.theirs = os.pipe()
            os.set_blocking(self.ours, False)
        lent.callback(os.close, self.theirs)

    def pass_on(self) -> None:
        """Never waits for a worker. Each line is written whole, so a full read ends with one."""
        with contextlib.suppress(BlockingIOError):
            while self.ours is not None:
                if not (lines := os.read(self.ours, 1 << 20).splitlines(keepends=True)):
                    self.close()
                elif (tracker := resource_tracker.getfd()) is not None:
                    for line in lines:
                        os.write(tracker, line)

    def close(self) -> None:
        if self.ours is not None:
            os.close(self.ours)
        self.ours = None

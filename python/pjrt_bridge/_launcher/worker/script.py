"""Running a script or a module as `python` would."""

import builtins
import os
import sys
import types

from pjrt_bridge import native
from pjrt_bridge._launcher.system import cpython
from pjrt_bridge._launcher.wire import main_module
from pjrt_bridge._launcher.wire.messages import ScriptJob
from pjrt_bridge._launcher.worker import choices, failure
from pjrt_bridge._launcher.worker.base import Worker


class ScriptWorker(Worker[ScriptJob]):
    def _enter(self) -> None:
        self._original_hook = sys.excepthook
        super()._enter()

    def _work(self) -> None:
        native._exchange_by_process()  # It runs once, however many devices it has.
        _run(self._job, is_first=self._order.local_rank == 0)

    def _report(self, error: BaseException) -> None:
        if not self._exit_code:
            return
        super()._report(error)
        if sys.excepthook is not self._original_hook and not isinstance(error, SystemExit):
            failure.show(error)


def _run(job: ScriptJob, is_first: bool) -> None:
    told: set[str] = set()

    def tell(name: str, value: str | None) -> None:
        if is_first and name not in told:
            told.add(name)
            print(
                f"pjrt-bridge: ignoring the script's change of {name} to {value!r}, since the "
                "command line chose the devices.",
                file=sys.stderr,
            )

    if job.choices:
        choices.hold(job.choices, tell)
    # It stays in place afterwards, for threads and exit handlers.
    script = types.ModuleType("__main__")
    sys.modules["__main__"] = sys.modules[main_module.WORKER_NAME] = script
    vars(script)["__builtins__"] = builtins
    if job.module:
        cpython.run_module_as_main(job.module)
    else:
        main_module.run_file(script, os.path.abspath(job.argv[0]))

"""A real Jupyter kernel."""

import contextlib
import re
from types import SimpleNamespace

from support.running import DEADLINE


class Notebook:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client
        self.printed = {}  # By the id of the cell that it was sent to.

    def run(self, code, meanwhile=None):
        """What the cell printed, showed and raised. `meanwhile` is given each printed text."""
        cell = SimpleNamespace(
            id=self._client.execute(code, stop_on_error=False), shown=[], error=""
        )
        while True:
            message = self._client.get_iopub_msg(timeout=DEADLINE)
            content, owner = message["content"], message["parent_header"].get("msg_id")
            if "text" in content:
                self.printed[owner] = self.printed.get(owner, "") + content["text"]
                meanwhile and meanwhile(content["text"])
            elif owner == cell.id and "data" in content:
                cell.shown.append(content["data"]["text/plain"])
            elif owner == cell.id and "traceback" in content:
                cell.error = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            elif owner == cell.id and content.get("execution_state") == "idle":
                cell.printed = self.printed.get(cell.id, "")
                return cell


@contextlib.contextmanager
def notebook(directory):
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(cwd=str(directory), startup_timeout=DEADLINE)
    try:
        yield Notebook(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

"""JAX. Importing it makes no backend."""

from typing import Any

from pjrt_bridge._frameworks.framework import Framework, required


def _look_at_terminal(printer: Any) -> None:
    printer.CAN_USE_COLOR = required(printer, "_can_use_color")()


FRAMEWORKS = [
    Framework("jax", is_vouched=True, arrivals={"jax._src.pretty_printer": _look_at_terminal}),
    Framework("jaxlib", is_vouched=True),
]

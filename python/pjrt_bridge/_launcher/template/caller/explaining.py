"""Telling the user what is preloaded, what is left to the workers, and why."""

import logging

from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._launcher.control.writer import say
from pjrt_bridge._launcher.wire.messages import Needs, Ready


def inform(message: str) -> None:
    if logging.getLogger("pjrt_bridge").isEnabledFor(logging.INFO):
        say(message, logging.INFO)


def explain(ready: Ready, needs: Needs, is_new: bool, keep_warm: bool) -> None:
    """A user who keeps a template, or names what it holds, is warned once of what stays slow."""
    named, forecast = needs.recipe.named, needs.forecast
    for module in ready.missing:
        if asked := [name for name in named or () if f"{name}.".startswith(f"{module}.")]:
            raise InvalidArgumentError(
                f"Cannot preload {asked[0]}: there is no such module.",
                "Correct its name, or install it.",
            )
    for name, seconds in ready.held:
        inform(f"{name} {'was' if is_new else 'is still'} preloaded, which took {seconds:.2f} s.")
    for package in sorted(forecast.libraries - ready.packages):
        seconds_text = f" ({ready.rehearsed[package]:.2f} s)" if package in ready.rehearsed else ""
        inform(f"each worker imports {package}{seconds_text}, since we do not vouch for it.")
    costs = []
    for each in ready.left_out:
        where = forecast.may_set.get(each.variable or "")
        cause = f"{each.reason}{f'. See {where}' if where else ''}"
        costs.append(f"each worker imports {each.name.replace(':', '.')} for itself: {cause}.")
    if forecast.ending and (late := ", ".join(sorted(forecast.too_late - ready.packages))):
        costs.append(
            f"each worker imports {late} for itself, since {forecast.ending} comes first and could "
            "change what that import does. Move the import above it."
        )
    for cost in costs:
        say(cost) if ready.is_news and (keep_warm or named) else inform(cost)
    for variable, module in ready.read_too_soon.items() if ready.is_news else ():
        say(
            f"{forecast.may_set[variable]} may change {variable}, but {module} is named in preload "
            "and has already read it. If the change is meant for that import, do not name it."
        )

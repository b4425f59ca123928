"""SciPy, SymPy, pandas, pyarrow and scikit-learn with its joblib."""

from typing import Any

from pjrt_bridge._frameworks.framework import Framework, required


def _reseed_sympy(random: Any) -> None:
    required(random, "seed")()


def _renumber_dummies(symbol: Any) -> None:
    """Two dummies are equal if their numbers are, so each process counts from a random one."""
    generator = required(symbol.Dummy, "_prng")
    generator.seed()
    symbol.Dummy._base_dummy_index = generator.randint(10**6, 9 * 10**6)


FRAMEWORKS = [
    *(Framework(package, is_vouched=True) for package in ("scipy", "pandas", "sklearn", "joblib")),
    Framework(
        "sympy",
        is_vouched=True,
        renewals={"sympy.core.random": _reseed_sympy, "sympy.core.symbol": _renumber_dummies},
    ),
    # These come with torch's compiler and with torchmetrics. The second may run fc-list.
    Framework("networkx", scans={"networkx.utils.backends": "NETWORKX_"}),
    Framework("matplotlib", scans={"matplotlib.font_manager": "FONTCONFIG_"}),
    # That thread of its allocator only returns unused memory. In a fork, allocating does that work.
    Framework("pyarrow", is_vouched=True, forkable_threads=("jemalloc_bg_thd",)),
]

"""Reading what workers have returned."""

from typing import Any

from pjrt_bridge._errors import StatusCode, make_error
from pjrt_bridge._launcher.wire import pickling
from pjrt_bridge._launcher.wire.parcel import Parcel


def unpack_results(parcels: dict[int, Parcel]) -> list[Any]:
    results = []
    for ordinal in sorted(parcels):
        try:
            results.append(pickling.unpack_parcel(parcels[ordinal]))
        except Exception as error:
            raise make_error(
                StatusCode.DATA_LOSS,
                f"Cannot unpickle the result of rank {ordinal}: {error!r}",
                "Return plain data, or objects whose classes the caller can import.",
            ) from error
    return results

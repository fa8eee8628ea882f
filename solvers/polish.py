"""When to stop a method whose last digits are cheap."""

from lmnn_sdp.core.monitor import Monitor

# The share of `tol` that such a method aims for, and the gap at which it stops aiming.
AIM, FINEST = 1e-4, 1e-10


def finished(monitor: Monitor) -> bool:
    """As `monitor.done`, but goes on past `tol` while the limits allow.

    A gap of 1e-3 says little here: a log-determinant is flat at its optimum, and SCML's whole
    objective may be smaller than that.
    """
    allowed = len(monitor.history) <= monitor.max_iter and monitor.time_left > 0
    return not (allowed and max(AIM * monitor.tol, FINEST) < monitor.gap <= monitor.tol) and (
        monitor.done
    )

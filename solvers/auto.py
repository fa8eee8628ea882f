"""The choice between `alm` and the interior-point method."""

from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.programs.penalized import Penalized
from lmnn_sdp.result import Status

from . import alm
from .alm import refusal  # noqa: F401
from .rounds import joint_width
from .start import Start, best_so_far

# The interior-point method is used up to these widths: to finish on small data, and for the
# digits past HIGH_ACCURACY or where `alm` slows down.
NARROW, MODERATE = 16, 50
HIGH_ACCURACY = 1e-5
HANDOVER_PATIENCE = 3


def solve(program: Penalized, start: Start, monitor: Monitor) -> Status | None:
    width = round(joint_width(program) * program.parts**0.5)
    monitor.solver = "alm"
    if width > MODERATE:
        return alm.solve(program, start, monitor)
    if monitor.tol > HIGH_ACCURACY and (
        program.loss.compiled or width > NARROW or not program.charge.folded
    ):
        alm.solve(program, start, monitor, rounds=HANDOVER_PATIENCE)
        if monitor.done:
            return None
        start = best_so_far(program, monitor)
    from . import interior_point

    monitor.solver = "interior-point"
    reason = interior_point.solve(program, start, monitor)
    if reason is Status.MEMORY_BUDGET and not monitor.done:
        # Far fewer triplets are active near the optimum, so there they may fit after all.
        monitor.solver = "alm"
        reason = alm.solve(program, best_so_far(program, monitor), monitor, until_level=True)
        if reason is not None or monitor.done:
            return reason
        monitor.solver = "interior-point"
        reason = interior_point.solve(program, best_so_far(program, monitor), monitor)
    if monitor.done:
        return reason
    monitor.solver = "alm"
    return alm.solve(program, best_so_far(program, monitor), monitor)

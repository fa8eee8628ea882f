"""Table 1 and the figures of Weinberger & Saul (2009), from this package's solvers."""

from ._figures import draw_figure
from ._table import METHODS, read_costs, read_table, reproduce, side_by_side

__all__ = ["METHODS", "draw_figure", "read_costs", "read_table", "reproduce", "side_by_side"]

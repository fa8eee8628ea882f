"""Table 1 and the figures of Weinberger & Saul (2009), from this package's solvers."""

from ._table import METHODS, read_costs, read_table, reproduce, side_by_side

__all__ = ["METHODS", "read_costs", "read_table", "reproduce", "side_by_side"]

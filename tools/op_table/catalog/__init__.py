"""A sample call for every op in the table."""

from tools.op_table.catalog import arithmetic, functional, layers, linear_algebra, structure

ENTRIES = (*arithmetic.ENTRIES, *structure.ENTRIES, *linear_algebra.ENTRIES, *functional.ENTRIES, *layers.ENTRIES)

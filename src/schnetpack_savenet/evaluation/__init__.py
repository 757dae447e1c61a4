"""Errors against labels, as numbers and as plots."""

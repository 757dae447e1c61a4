"""This package reports errors against labels, as numbers and as plots."""

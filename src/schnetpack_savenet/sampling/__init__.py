"""This samples structures near known ones, and labels them with any ASE calculator.

It needs no torch, so that its worker processes start quickly.
"""

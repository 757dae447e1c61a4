"""This package reads and writes model files, and makes predictions from them."""

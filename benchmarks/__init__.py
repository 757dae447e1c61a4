"""These benchmarks make the figures of the docs. `python -m benchmarks` lists them.

Each module here is one benchmark. It has `main(options)`, and `add_arguments(parser)` if it takes
any. The first line of its docstring is its line in the list. What they share is in `lib`.
"""

"""The benchmarks share these helpers.

Two kinds of process lack this project, and limit what a module may import:

- The peers' environment runs `race`, `machine`, `steps` and `other_models`. They need no more than
  torch, ASE and the peers themselves.
- An offline host starts with `processes` and `tables`. They need only the standard library.
"""

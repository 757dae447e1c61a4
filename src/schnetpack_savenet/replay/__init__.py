"""A CUDA graph records a step's kernels once, and then starts them all by a single call."""

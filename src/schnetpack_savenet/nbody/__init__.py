"""The N-body tasks of Du et al. (ICML 2022) have charged particles, with or without a field."""

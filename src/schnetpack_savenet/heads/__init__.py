"""Output modules: from features per atom to properties."""

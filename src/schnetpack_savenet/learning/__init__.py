"""A force field grows here from a few structures: simulate, select, label, train, and repeat."""

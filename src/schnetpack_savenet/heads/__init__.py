"""A head is an output module: it turns the atoms' features into a property."""

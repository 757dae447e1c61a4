"""Networks that turn a structure into features per atom."""

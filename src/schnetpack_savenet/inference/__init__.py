"""Model files, and predictions from them."""

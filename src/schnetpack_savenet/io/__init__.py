"""Users' files are read, checked and written here. Nothing in this package imports torch."""

"""This package presents trained models as other programs expect them."""

"""Trained models as other programs expect them."""

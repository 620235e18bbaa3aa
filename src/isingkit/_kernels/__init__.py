"""Typed loops that know nothing of Python objects."""

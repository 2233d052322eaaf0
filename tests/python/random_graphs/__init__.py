"""Differential testing: random valid networks, compared on each back end with the reference."""

"""Stationary points of any free energy: what a theory offers, Newton's method, and implicit derivatives."""

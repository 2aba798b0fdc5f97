"""Replica symmetry breaking: Parisi's recursion, the free entropy with k steps, and the climb to their limit."""

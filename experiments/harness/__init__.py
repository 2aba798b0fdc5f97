"""What finds the scripts, runs them and prints their numbers."""

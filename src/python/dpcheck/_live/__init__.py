"""Runs a trial inside a script's own process: see Note [A trial runs the script]."""

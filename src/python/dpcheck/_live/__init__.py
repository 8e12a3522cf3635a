"""Runs a trial inside a script's own process: see Note [The script is the subject]."""

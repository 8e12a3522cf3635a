"""Runs inside the processes of a script, and lets its own loop drive the engine: see Note [The script is the subject]."""

"""Runs inside the processes of a script, and notes each call of its models."""

"""Provides the compiled parts, for a pip installation and for the launchers of a clone. Nothing here imports torch."""

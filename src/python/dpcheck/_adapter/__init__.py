"""A Python model behind the engine's Subject. Everything here adapts; the engine judges."""

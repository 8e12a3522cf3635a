"""A Python model behind the engine's Adapter. Everything here adapts; the engine judges."""

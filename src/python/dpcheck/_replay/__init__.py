"""Turns the calls that a script has made into a scenario."""

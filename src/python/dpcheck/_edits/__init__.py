"""Proposes edits of the user's source for a finding. The supervisor proves them. Nothing here runs that source."""

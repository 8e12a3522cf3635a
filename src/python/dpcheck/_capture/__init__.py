"""In a script's first run, copies some calls of its models, for what needs rows that the script never makes."""

"""The rules, by what they change. Each says in its title what the report then calls the fix."""

"""The hooks of `dpcheck memory`: see Note [The course of a memory run] in course.py."""

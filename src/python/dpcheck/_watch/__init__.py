"""The hooks of `dpcheck watch`. In the real job they change nothing, and none of their errors reaches it."""

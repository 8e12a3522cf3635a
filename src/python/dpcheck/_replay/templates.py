"""The fixed parts of a saved scenario."""

HEADING = '''\
"""A scenario for `dpcheck run`, saved by `dpcheck exec`.

It builds the model from your current source, with fresh weights, and calls it as the script did.
The script's loss and the rest of its training loop are not here.
"""'''

DEFINITIONS = '''\
def definitions(path, name, needed, captured):
    """Importing the script would run it, so this runs only its imports, constants, classes and functions."""
    script = sys.modules[name] = types.ModuleType(name)
    vars(script).update(captured, __file__=str(path), __package__=name.rpartition(".")[0])
    body = ast.parse(path.read_bytes()).body
    futures = [node for node in body if getattr(node, "module", "") == "__future__"]
    for node in body:
        acts = any(isinstance(one, ast.Call) for one in ast.walk(node))
        constant = isinstance(node, ast.Assign) and all(isinstance(one, (ast.Name, ast.Tuple)) for one in node.targets)
        constant = constant and (not acts or getattr(node.targets[0], "id", None) in needed)
        if constant or isinstance(node, (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef)):
            try:
                exec(compile(ast.Module([*futures, node], []), path, "exec"), vars(script))
            except (NameError, LookupError):  # it needs what only the running script has
                if getattr(node, "name", None) in needed:
                    raise
            vars(script).update(captured)
    return script'''

RESTORED = '''\
def restored(cls, /, **fields):
    """An object as it was captured, without running its constructor."""
    value = object.__new__(cls)
    vars(value).update(fields)
    return value'''

THROUGH_ENTRY = '''\
class ThroughEntry({base}):
    """A wrapper calls only `forward`, and the script calls another method."""

    _thread = {local}()  # the method may call `forward` itself

    def forward(self, *args, **kwargs):
        if getattr(self._thread, "inside", False):
            return super().forward(*args, **kwargs)
        self._thread.inside = True
        try:
            return self.{method}(*args, **kwargs)
        finally:
            self._thread.inside = False'''

STAND_IN_LOSS = '''\
def stand_in_loss(output):
    """A mean of the outputs. Each entry's weight depends on its value alone, and so not on where its row runs."""
    if not isinstance(output, torch.Tensor):
        parts = output if isinstance(output, (tuple, list, dict)) else getattr(output, "__dict__", ())
        return sum(map(stand_in_loss, parts.values() if hasattr(parts, "values") else parts))
    if not output.requires_grad or output.numel() == 0:
        return 0
    output = torch.view_as_real(output) if output.is_complex() else output
    output = torch.where(output.abs() < 1e4, output, 0)  # leaves masks out
    return (output * (1 + 0.5 * torch.sin(3 * output.detach().tanh())) if output.dim() > 1 else output).mean()'''

LOSS = """\
# Put your own loss here.
return stand_in_loss(output)"""

ACCEPT = """\
# An output, such as a loss, has no entry for each row, and only your own loss knows how the replicas' values add up.
# Remove this once it is in `step`.
accept = ["loss-weighting"]"""

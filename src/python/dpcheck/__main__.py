"""The `dpcheck` script, which hands over to the compiled command."""

from __future__ import annotations

import os
import signal
import sys

from . import _engine
from ._package import SetupError

# The others never start a worker, so they need neither torch nor a build.
_COMMANDS_WITH_WORKERS = ("run", "exec", "replay", "memory", "watch", "doctor")


def _needs_engine(arguments: list[str]) -> bool:
    if not arguments or arguments[0] not in _COMMANDS_WITH_WORKERS:
        return False
    # After a script's command, --help may be the script's.
    ours = arguments[1:2] if arguments[0] in ("exec", "memory", "watch") else arguments[1:]
    return "--help" not in ours and "-h" not in ours


def main() -> int:
    arguments = sys.argv[1:]
    try:
        command = _engine.command()
        environment = _engine.environment() if _needs_engine(arguments) else dict(os.environ)
        environment.pop("DPCHECK", None)  # it may name this very script
        # Python ignores this signal, and the command would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvpe(command[0], command + arguments, environment)
    except (SetupError, OSError) as error:
        print(f"dpcheck: {error}", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())

"""Where this package lies, and the error for a part of it that is missing."""

import os

# Links are not resolved, since a build tree holds this package as a link.
PACKAGE = os.path.dirname(os.path.abspath(__file__))


class SetupError(RuntimeError):
    """A compiled part is missing and cannot be built. The message says what to do."""

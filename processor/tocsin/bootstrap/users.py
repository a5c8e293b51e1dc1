"""Names the user who makes a change, if they have given no name."""

import getpass
import os


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"

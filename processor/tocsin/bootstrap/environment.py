"""Chooses the environment variables that the commands of rules may see."""

import os
import re

from tocsin.bootstrap.settings import Settings
from tocsin.common.errors import UsageError

WITHHELD_PREFIXES = (
    "TOCSIN_",
    "AWS_",
    *("AZURE_", "ARM_", "MSI_", "IDENTITY_"),
    *("GOOGLE_", "GCLOUD_", "GCP_", "GCE_", "CLOUDSDK_"),
)
"""These begin Tocsin's variables, and those of the clouds' tools, which read secrets under too many names to list."""


def command_environment(settings: Settings) -> dict[str, str]:
    """Returns this process's variables, less those that may hold a secret and that `[system] pass_env` doesn't name."""
    passed = settings.values.get("system", {}).get("pass_env", [])
    if not isinstance(passed, list) or not all(isinstance(name, str) and re.fullmatch(r"\w+", name) for name in passed):
        raise UsageError('[system] pass_env is a list of whole names of variables, such as ["AWS_REGION"]')
    return {
        name: value
        for name, value in os.environ.items()
        if name in passed or not (name.upper().startswith(WITHHELD_PREFIXES) or name in settings.secret_variables)
    }

"""Changes an app's stored rules from Python. `Rules` is the class of `tocsin.App(...).rules`.

from tocsin.rules import Rules

rules = Rules(brokers="localhost:9092", app="plant")
rules.install("RULE hot ON readings WHEN temp > 90 DO ALERT 'log'")
"""

from tocsin.api.rules import Rules
from tocsin.common.errors import UsageError
from tocsin.control.rules import Conflict, Outcome
from tocsin.language.errors import PlanError

__all__ = ["Conflict", "Outcome", "PlanError", "Rules", "UsageError"]

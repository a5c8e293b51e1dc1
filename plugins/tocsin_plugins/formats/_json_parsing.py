"""Both of JSON's readers recognise a bad payload by these errors."""

UNREADABLE = (ValueError, ArithmeticError, RecursionError)

"""What an operator does to an app from outside: look at it, check it and mend it."""

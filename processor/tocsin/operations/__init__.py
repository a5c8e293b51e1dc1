"""What an operator does to an app from outside: feed it, look at it, check it and mend it."""

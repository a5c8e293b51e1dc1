"""The one driver that runs engines over recorded input, and the kinds of input that it reads."""

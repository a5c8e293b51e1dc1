"""Changes to a running app, whether the command line, the server or Python asks for them."""

"""The built-in plugins. They use nothing that an outside plugin can't."""

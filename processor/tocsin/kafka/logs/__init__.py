"""An app's topics of one partition, which all its workers and commands follow."""

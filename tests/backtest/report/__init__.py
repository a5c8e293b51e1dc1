"""This folder is a package, so that its browser is shared by its tests and closed after them."""

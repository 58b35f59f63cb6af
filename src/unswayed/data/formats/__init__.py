"""The file formats of tables. `base` has the interface, and each other module has a format."""

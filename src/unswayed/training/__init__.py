"""From labelled rows to a fitted scorer."""

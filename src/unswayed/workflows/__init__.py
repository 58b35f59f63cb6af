"""What the commands do, from paths to results."""

"""Lower bounds on every score that an attacker can reach."""

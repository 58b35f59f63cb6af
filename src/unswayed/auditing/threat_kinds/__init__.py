"""The kinds of threat that `unswayed.audit` accepts, each with its own perturbation set."""

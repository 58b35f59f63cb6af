"""The attack on a `ValueProblem`, and the shrinking of its candidates."""

"""The work behind the commands, which starts from file paths and ends in results.

The modules in `cli/` only declare flags. Each calls a workflow here, which reads the inputs, calls
the library, and returns or writes the result. The comparisons of training methods are in
`experiments/`.
"""

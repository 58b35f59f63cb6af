"""The analysis behind `unswayed rules`, which helps a user to write a threat for their data.

`command` is the entry point. `costs` measures how much detection each rule of a threat costs, and
`suggestions` proposes further swap groups. They rely on `merging`, which finds samples of opposite
classes that normalising makes identical, and on `exposure`, which finds malicious samples that an
attacker can make identical to benign ones. All of this is advice: no certificate depends on it.
"""

"""Verifying the Authenticode signatures of Windows programs.

`table` finds the signatures in a file, and hashes the rest of it. `signatures` verifies them, with
the PKCS #7 structures of `pkcs7`, the checks in `certificates` and the strict reader in `der`.
`trust` decides whether a signer is on the user's list, which `trust_file` reads.

Only `table` may be imported early. The other modules load `cryptography`, which is slow.
"""

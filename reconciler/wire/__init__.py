"""Idunn's records, signatures and files as pure functions: no I/O, no clock, no randomness.

A launch is described by a chain of records, each naming the one before it by its digest:

    expected -> activation -> presence -> lease

The reconciler writes what it means to run (`expected`), and signs that one launch, with a new key, runs it
(`activation`). The app answers a `challenge` with a signed `presence`. A stateful one is then granted a `lease`.
`topology` has what Odin says about all that, and `brakes` what an operator puts in its way.

Below them are `records`, `slots` and `codec` for the encoding, `keys` and `identity` for signing, `container`
for files, `rudp` for datagrams, and `contract` for the names that a launcher and an app agree on.
"""

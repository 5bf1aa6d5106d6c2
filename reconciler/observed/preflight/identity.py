"""Checks that the identity that a launch would get is the one that its binding and its anchor expect."""

import os

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import files
from reconciler.model.target import Target
from reconciler.observed.idunn import identities
from reconciler.observed.preflight import directories
from reconciler.wire import contract, keys


def check(target: Target, home: Home) -> None:
    """Refuse a target that could not get an identity that all of its binding's identity keys agree with."""
    named = target.identity
    if not (named.private_store or named.anchor_store or named.signer_id):
        return
    identity_id = _existing_identity_id(target, home)
    anchor = named.anchor_store if named.anchor_store and os.path.exists(named.anchor_store) else None
    if identity_id:
        identities.require_signer(identity_id, named.signer_id)
        if anchor:
            identities.require_anchored(identity_id, anchor)
    elif named.signer_id or anchor:
        pin = "`expected_signer_identity_id`" if named.signer_id else f"the trust anchor {anchor}"
        raise Refusal(
            f"it would get a new identity, which cannot match {pin}; "
            f"name the identity's file in `secret_files.{contract.PRESENCE_IDENTITY_FILE}`, or remove that"
        )
    if named.anchor_store and not anchor:
        directories.require_creatable(os.path.dirname(named.anchor_store), "trust_anchor_store")


def _existing_identity_id(target: Target, home: Home) -> str | None:
    """Return the id of the identity that a launch would get, or None if the first launch is yet to make it."""
    named = target.identity
    if named.private_store:
        if os.path.exists(named.private_store):
            return identities.read(named.private_store).key.id
        if named.signer_id:
            raise Refusal(
                f"there is no identity file {named.private_store}; put it there, "
                f"or correct `secret_files.{contract.PRESENCE_IDENTITY_FILE}`"
            )
        directories.require_creatable(os.path.dirname(named.private_store), "secret_files")
    path = identities.seed_path(home, identities.seed_name(target.name))
    seed = files.read(path) if os.path.isfile(path) else b""
    return keys.Key(keys.PROVIDER, seed).id if len(seed) == keys.SEED_BYTES else None

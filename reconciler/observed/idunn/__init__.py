"""Reads the files in Idunn's formats that an operator puts on the host: brakes, identities and trust anchors."""

"""Keeps the services on a Linux host matching a directory of TOML files."""

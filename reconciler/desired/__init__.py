"""TOML to validated, frozen values. Nothing here looks at anything that runs."""

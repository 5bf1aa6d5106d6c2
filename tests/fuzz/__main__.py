"""Fuzzes one parser with atheris. `tests/fuzz/run` installs that, and calls this for each parser."""

import pathlib
import resource
import sys

import atheris

with atheris.instrument_imports(include=["reconciler", "tomllib"]):
    from tests.fuzz import targets

MAX_MEMORY = 1 << 30

name, corpus, *options = sys.argv[1:]
target = targets.TARGETS[name]
for number, seed in enumerate(target.seeds):
    pathlib.Path(corpus, f"seed-{number}").write_bytes(seed)
resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
atheris.Setup([sys.argv[0], corpus, "-timeout=5", "-rss_limit_mb=512", *options], target.accepts)
atheris.Fuzz()

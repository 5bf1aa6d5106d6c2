"""`Directory.amend` is a fast path. Over random histories, it must give just what resolving from scratch gives."""

import random
from dataclasses import replace

from reconciler.desired.directory import Directory
from reconciler.model.record import Intent, Launches, Record, Release, Releases, Routing, Takedown

NAMES = "abcd"
HISTORIES = 100
STEPS = 10
"""Histories are short, as much can only happen to a name that has not run yet."""


def random_binding(dice):
    """Return a binding that may clash with its neighbours, need them, look like one of them, or be invalid."""
    lines = []
    if dice.random() < 0.05:
        lines.append(f'target = "{dice.choice(NAMES)}"')
    lines += ["[run]", f'command = ["{dice.choice("xy")}"]']
    if dice.random() < 0.4:
        lines.append("stateful = true")
    if dice.random() < 0.15:
        lines.append(f'needs = ["{dice.choice(NAMES)}"]')
    if dice.random() < 0.05:
        lines.append("not TOML")
    if dice.random() < 0.5:
        lines += ["[route]", f'stable_endpoint = "http://127.0.0.1:{dice.randrange(80, 84)}"']
    return "\n".join(lines)


def change_files(directory, dice, step):
    for name in dice.sample(NAMES, dice.choice([1, 1, 1, 2])):
        path = directory / f"{name}.toml"
        if path.exists() and dice.random() < 0.4:
            path.unlink()
        else:
            path.write_text(f"{random_binding(dice)}\n#{'.' * step * 100}")  # A new size is seen within a clock tick.


def follow(record, desired, dice):
    """Return the record once its worker has had a turn, in which it may or may not have deployed or withdrawn."""
    if desired.presence == "absent" and dice.random() < 0.3:
        return Record(record.name, launches=record.launches)
    target = desired.target
    if target is None:
        return record
    if dice.random() < 0.1:
        return replace(record, intent=Intent(wanted=target, takedown=Takedown.DOWN), routing=Routing())
    record = replace(record, intent=Intent(wanted=target))
    if dice.random() < 0.4:
        return record
    return replace(
        record,
        releases=Releases(admitted=Release("release", target, "directory", "artifact")),
        launches=Launches(serial=1),
        routing=Routing(listeners=target.listeners),
    )


def check_history(path, dice):
    """Compare the two at each step of one history, and return how often the fast path was taken."""
    directory, reference = Directory(str(path)), Directory(str(path))
    records, desired, rejected, amendments = {}, {}, [], 0
    for step in range(STEPS):
        change_files(path, dice, step)
        if amended := directory.amend(directory.scan(), records):
            desired |= amended
            amendments += 1
        else:
            resolution = directory.resolve(records)
            desired, rejected = resolution.desired, resolution.rejected

        reference.scan()
        expected = reference.resolve(records)
        assert desired == expected.desired
        assert rejected == expected.rejected

        for name, wish in desired.items():
            records[name] = follow(records.get(name) or Record(name), wish, dice)
    return amendments


def test_amending_gives_what_resolving_from_scratch_would(tmp_path):
    amendments = 0
    for seed in range(HISTORIES):
        path = tmp_path / f"seed-{seed}"
        path.mkdir()
        amendments += check_history(path, random.Random(seed))
    assert amendments > HISTORIES

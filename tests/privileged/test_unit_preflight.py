"""What would stop a unit is found while the incumbent still serves."""

import re
import shutil

from tests.privileged.machine import UNIT, sh

STATEFUL = {"stateful": True}


def refused(host, pid, **keys):
    host.bind(version=2, **keys)
    said = host.run("--once", status=1)
    assert (host.target()["pid"], host.get()) == (pid, (200, "1"))
    return said


def test_units_in_a_new_state_group_can_write_once_the_advice_is_followed(host):
    pid = host.probe(run=STATEFUL, workload=UNIT)["pid"]
    append = "open(os.environ['STATE_DIRECTORY'] + '/deep/file', 'a').write('x')"
    host.inside("os.mkdir(os.environ['STATE_DIRECTORY'] + '/deep', 0o700)")
    assert host.inside(append) == 1
    run = STATEFUL | {"command": ["python", "probe.py"]}
    assert "there is no group missing" in refused(host, pid, run=run, workload=UNIT | {"state_group": "missing"})
    said = refused(host, pid, run=run, workload=UNIT | {"state_group": "www-data"})
    host.run("down", "web")
    sh("sh", "-c", re.search(r"`(chgrp .*?)`", said)[1])
    for _ in range(2):
        host.run("up", "web")
        assert (host.get(), host.inside(append)) == ((200, "2"), 1)


def test_an_interpreter_that_units_cannot_see_is_named_and_works_once_it_is_mounted(host):
    pid = host.probe(run=STATEFUL, workload=UNIT)["pid"]
    tools = f"/home/{host.directory.name}"
    sh("mkdir", "-m", "755", tools)
    shutil.copy("/bin/sh", tools)
    (host.source / "start").write_text(f"#!{tools}/sh\nexec python probe.py\n")
    (host.source / "start").chmod(0o755)
    run = STATEFUL | {"command": ["./start"]}
    assert f"a unit cannot see {tools}/sh" in refused(host, pid, run=run, workload=UNIT)
    host.deploy(version=3, run=run, workload=UNIT | {"read_only_paths": [tools]})
    assert host.get() == (200, "3")


def test_a_writable_path_that_a_new_group_would_lose_is_named(host):
    (uploads := host.directory / "uploads").mkdir()
    sh("chgrp", "www-data", uploads)
    uploads.chmod(0o2770)
    workload = UNIT | {"read_write_paths": [str(uploads)]}
    pid = host.probe(workload=workload | {"state_group": "www-data"})["pid"]
    said = refused(host, pid, run={"command": ["python", "probe.py"]}, workload=workload | {"state_group": "daemon"})
    assert f"could not write to {uploads}" in said
    sh("sh", "-c", re.search(r"`(chgrp .*?)`", said)[1])
    host.run("up", "web")
    assert host.inside(f"open('{uploads}/file', 'w').write('x')") == 1

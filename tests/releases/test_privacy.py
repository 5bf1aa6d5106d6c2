"""Under a `release_root`, a release is as private as in the home."""

import grp
import os
import pwd
import subprocess
from dataclasses import replace

import pytest

from reconciler.actuate.users import Users
from reconciler.model.target import Sandbox, Workload
from tests.support.host import ROOT

STRANGER = 60123


def reads(path, uid, gid):
    return subprocess.run(["cat", path], user=uid, group=gid, extra_groups=[], capture_output=True).returncode == 0


@pytest.fixture
def workload(sealer):
    sealer.write(".env", "TOKEN=private", 0o600)
    return Workload(release_root=str(sealer.directory / "releases"))


def test_others_have_no_way_into_it(sealer, workload):
    sealer.bind("true", workload=workload)
    assert sealer.path(sealer.seal()).stat().st_mode & 0o777 == (0o550 if ROOT else 0o500)


@pytest.mark.skipif(not ROOT, reason="only root can be other users")
def test_only_those_who_run_it_can_read_it_even_if_it_was_sealed_open(sealer, workload, seal):
    sealer.bind("true", workload=workload)
    release = seal()
    secret, own = sealer.path(release) / ".env", Users(sealer.home, None).own("app-web")
    nobody, group = pwd.getpwnam("nobody"), grp.getgrnam("daemon").gr_gid
    people = {
        "own": (own.uid, own.gid),
        "group": (STRANGER, group),
        "named": (nobody.pw_uid, nobody.pw_gid),
        "stranger": (STRANGER, nobody.pw_gid),
    }

    def readers(**keys):
        async def protect(releases):
            releases.protect(replace(release, target=replace(release.target, workload=replace(workload, **keys))))

        sealer.perform(protect)
        return [name for name, ids in people.items() if reads(secret, *ids)]

    assert readers() == ["own"]
    assert readers(driver="systemd-transient", sandbox=Sandbox(group="daemon")) == ["own", "group"]
    assert readers(driver="systemd-transient", user="nobody") == ["own", "group", "named"]
    assert sealer.alteration(release) is None


@pytest.mark.skipif(not ROOT, reason="only root can be other users")
@pytest.mark.parametrize("user", [{}, {"user": "nobody"}])
def test_the_app_reads_its_secret_and_a_stranger_does_not(host, user):
    (host.source / ".env").write_text("private")
    (host.source / ".env").chmod(0o600)
    host.deploy(workload={"release_root": str(host.directory / "releases"), **user})
    assert host.get(path="/file/.env") == (200, "private")
    (release,) = (host.directory / "releases").iterdir()
    assert os.path.exists(release / ".env") and not reads(release / ".env", STRANGER, STRANGER)

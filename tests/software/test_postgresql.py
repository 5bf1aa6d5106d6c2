import subprocess

import pytest

from tests.software import programs
from tests.software.programs import sql


@pytest.mark.long
def test_twenty_restarts_with_a_client_connected_are_each_a_clean_shutdown(host):
    programs.bind_postgresql(host)
    host.start()
    host.wait("db", state="serving")
    # Recovery from an unclean shutdown empties an unlogged table.
    sql(host, "CREATE UNLOGGED TABLE visits (number int)")
    for number in range(20):
        sql(host, f"INSERT INTO visits VALUES ({number})")
        with programs.psql(host, stderr=subprocess.DEVNULL) as idle:
            print("SELECT count(*) FROM visits;", file=idle.stdin, flush=True)
            assert idle.stdout.readline() == f"{number + 1}\n"
            host.run("restart", "db")
    assert sql(host, "SELECT count(*) FROM visits") == "20"
    kinds = [event.kind for event in host.events("db")]
    assert (kinds.count("cut"), kinds.count("killed"), host.target("db")["reloads"]) == (20, 0, 0)
    assert "not properly shut down" not in host.run("logs", "db")

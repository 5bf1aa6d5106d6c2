"""Where the symlinks in an app's data lead."""

import os

from reconciler.observed import state_links
from tests.support.host import root_only
from tests.support.interpreter import NOBODY


def test_each_place_is_found_once_through_chains_and_circles_of_links(tmp_path):
    state, first, second = (tmp_path / name for name in ("state", "first", "second"))
    for directory in (state / "deep", first, second):
        directory.mkdir(parents=True)
    links = {state / "deep/on": first, first / "on": second, second / "back": state / "deep"}
    links |= {state / "broken": "nowhere", state / "circle": "circle", state / "kernel": "/proc/self"}
    for link, destination in links.items():
        link.symlink_to(destination)

    def paths(enters):
        return [place.path for place in state_links.places(str(state), enters=enters)]

    assert paths(lambda place: True) == [str(state), str(first), str(second)]
    assert paths(lambda place: place.path != str(first)) == [str(state), str(first)]


@root_only
def test_state_leads_outside_the_home_only_to_what_is_the_app_s_own(tmp_path):
    home, state, foreign, own = (tmp_path / name for name in ("home", "home/state", "foreign", "own"))
    for directory in (state, foreign, own):
        directory.mkdir(parents=True)
    for directory in (state, own):
        os.chown(directory, NOBODY, NOBODY)
    (state / "link").symlink_to(foreign)
    assert not state_links.leads_outside(str(home), str(state))
    (foreign / "link").symlink_to(own)
    assert state_links.leads_outside(str(home), str(state))

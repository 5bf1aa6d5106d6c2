"""Reads releases and their sources: what they hold, and whether that has changed. All of it may block.

`comparing` answers the two questions that the rest of the program asks: has the source changed since a
release was sealed, and has the release itself? It uses the release's manifest (`manifests`), or else does
`without_manifest`. `live_code` refuses an app that would not run its release's own copy. `sources` reads recipes.

Below them, `trees` walks a directory, `source_rules` says what a copy leaves out, and `digests` hashes.
`actuate.releases` seals with the same three, so the writer and the readers cannot disagree.
"""

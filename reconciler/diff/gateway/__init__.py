"""The diff of a gateway: the only source of route writes, reloads, and starts and stops of nginx.

It is pure, and is told only what targets have declared, what is on disk, its own ledger and the time.
None of those holds a proof, so no observation of an app can actuate routing.

It decides at two levels, so that a change to one target costs the same beside 999 others as alone:

    shares.decide   one target's names: claims, selectors and certificates. These are files that nginx
                    looks up for each request, so they change at once, whatever else is under way.
    whole.decide    what all targets share: nginx, its configuration and the firewall rule.

`status.of` joins the two into the answer that a target reads. `step.gateway` calls all three.

Who pays for what:

    a restart of nginx              the gateway (`Budget.GATEWAY`), unless a deploy is asking
    a reload that repairs drift     the gateway (`Budget.REPAIR`)
    a reload for a deploy, for its  the target. It is answered `NeedsReload`, and nothing happens until
    undoing, or for a withdrawal    its own ledger has been charged and stored
"""

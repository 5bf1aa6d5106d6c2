"""One step of the loop, without its I/O. The worker, the dry run and the simulator all take it the same way:

    step = memory.decide(observed, now)     run `diff`, and pass its new actions through the ceilings
    ...store `step.decision.record`, with its notes and replies...
    memory.adopt(step)                      the step now counts
    ...cancel `step.cancel`, and begin `step.begin` in order...
    memory.finish(action, result, time)     as each one ends; then take another step

They differ only in what observes and what performs: the host, a host on which all succeeds, or a model with faults.

A gateway has a step of its own, in `gateway`.
"""

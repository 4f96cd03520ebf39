"""The work. A new scenario is one module and one row."""

from benchmarks.scenarios import (
    batching,
    density,
    fairness,
    fleet,
    payloads,
    python,
    resnet,
    scripted,
    small,
    store,
)

SCENARIOS = {
    each.name: each
    for each in (
        python.SCENARIO,
        small.SCENARIO,
        scripted.SCENARIO,
        fairness.SCENARIO,
        density.SCENARIO,
        fleet.SCENARIO,
        resnet.SCENARIO,
        batching.SCENARIO,
        payloads.SCENARIO,
        store.SCENARIO,
    )
}

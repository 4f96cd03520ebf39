"""The work. A new scenario is one module and one row."""

from benchmarks.scenarios import (
    batching,
    density,
    fairness,
    fleet,
    forests,
    libraries,
    open_inference,
    payloads,
    python,
    releases,
    resnet,
    restart,
    rows,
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
        open_inference.SCENARIO,
        batching.SCENARIO,
        payloads.SCENARIO,
        store.SCENARIO,
        *libraries.SCENARIOS,
        rows.SCENARIO,
        releases.SCENARIO,
        restart.SCENARIO,
        forests.SCENARIO,
    )
}

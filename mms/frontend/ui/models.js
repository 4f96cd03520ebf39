// What the page calls a model: a name, as metrics and logs have it, with every load under that name.

/** From the one that most needs an operator to the one that needs none. */
const STATES = [
  ["Failed", "bad"],
  ["Degraded", "wary"],
  ["Loading", "wary"],
  ["Ready", "good"],
  ["Idle", "quiet"],
  ["Stored", "quiet"],
].map(([label, tone], rank) => ({ label, tone, rank }));
const [FAILED, DEGRADED, LOADING, READY, IDLE, STORED] = STATES;

export function stateOf(load) {
  if (!load) return STORED;
  if (load.status === "FAILED") return FAILED;
  if (load.status === "PENDING") return LOADING;
  if (load.ready < load.wanted) return DEGRADED;
  return load.ready ? READY : IDLE;
}

function about(loads) {
  const distinct = (of) => [...new Set(loads.flatMap(of).filter(Boolean))];
  const versions = distinct((each) => (each.isMember ? [] : (each.version ?? each.folders.map(String))));
  const workflows = distinct((each) => each.memberOf);
  const parts = [
    ...distinct((each) => each.kind),
    versions.map((each) => `v${each}`).join(", "),
    workflows.length && `member of ${workflows.join(", ")}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function gather(loads, stored, history) {
  const urls = new Map(stored.map((each) => [each.modelName, each.modelUrl]));
  const byName = Map.groupBy(loads, (each) => each.name);
  return [...new Set([...byName.keys(), ...urls.keys()])].map((name) => {
    const own = byName.get(name) ?? [];
    const points = history.of(name);
    return {
      ...points.at(-1),
      name,
      points,
      loads: own,
      storeUrl: urls.get(name),
      state: STATES[Math.min(STORED.rank, ...own.map((each) => stateOf(each).rank))],
      about: about(own),
      isLoaded: own.some((each) => each.status === "READY"),
      ready: own.reduce((sum, each) => sum + each.ready, 0),
      wanted: own.reduce((sum, each) => sum + each.wanted, 0),
    };
  });
}

// What the page calls a model: a name, with every version that is loaded under it.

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

const RUNTIMES = { tensorflow: "TensorFlow", "tf-serving": "TF Serving", onnx: "ONNX" };
const CONVENTIONS = {
  handle: "Python handler",
  sagemaker: "SageMaker script",
  cortex: "Cortex predictor",
  workflow: "Workflow",
};

export function stateOf(record) {
  if (!record) return STORED;
  if (record.status === "FAILED") return FAILED;
  if (record.status === "PENDING") return LOADING;
  if (record.ready < record.wanted) return DEGRADED;
  return record.ready ? READY : IDLE;
}

function kindOf({ runtime, convention, hasTensors, hasUserCode }) {
  const parts = [hasTensors && (RUNTIMES[runtime] ?? runtime), hasUserCode && (CONVENTIONS[convention] ?? convention)];
  return parts.filter(Boolean).join(" + ");
}

export function gather(records, stored, history) {
  const urls = new Map(stored.map((each) => [each.modelName, each.modelUrl]));
  const byName = Map.groupBy(records, (each) => each.name);
  return [...new Set([...byName.keys(), ...urls.keys()])].map((name) => {
    const own = byName.get(name) ?? [];
    const versions = own.map((each) => each.version).filter(Boolean);
    const kinds = [...new Set(own.map(kindOf))];
    const points = history.of(name);
    return {
      ...points.at(-1),
      name,
      points,
      records: own,
      storeUrl: urls.get(name),
      state: STATES[Math.min(STORED.rank, ...own.map((each) => stateOf(each).rank))],
      about: [...kinds, versions.map((each) => `v${each}`).join(", ")].filter(Boolean).join(" · "),
      ready: own.reduce((sum, each) => sum + each.ready, 0),
      wanted: own.reduce((sum, each) => sum + each.wanted, 0),
    };
  });
}

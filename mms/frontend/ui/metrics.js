// Rates and latencies, from the differences between readings of /metrics.

export const HISTORY_MS = 120_000;
const WINDOW_MS = 10_000;
const LINE = /^mms_(?!handler_)(\w+)\{(.*)\} (\S+)$/gm;

const label = (labels, pattern) => pattern.exec(labels)?.[1];

function add(sums, key, value) {
  sums[key] = (sums[key] ?? 0) + value;
}

/** For each model, its series summed by name. A bucket of the request's time has its bound as its name. */
function parse(text) {
  const models = new Map();
  for (const [, series, labels, digits] of text.matchAll(LINE)) {
    if (series.endsWith("_bucket") && series !== "request_seconds_bucket") continue;
    const name = label(labels, /\bmodel="([^"]*)"/);
    if (!models.has(name)) models.set(name, {});
    const sums = models.get(name);
    add(sums, label(labels, /\ble="([^"]*)"/) ?? series, Number(digits));
    const hasFailed = series === "requests_total" && label(labels, /\bstatus="(\d+)"/) >= 400;
    if (hasFailed) add(sums, "failures", Number(digits));
  }
  return models;
}

/** Interpolated within its bucket, as Prometheus does. */
function quantile(share, buckets, count) {
  if (count <= 0) return NaN;
  let [floor, below] = [0, 0];
  for (const [bound, upTo] of buckets) {
    if (upTo >= share * count) return floor + ((bound - floor) * (share * count - below)) / (upTo - below);
    [floor, below] = [bound, upTo];
  }
  return floor;
}

function measure(now, before) {
  const grown = (key) => (now.sums[key] ?? 0) - (before.sums[key] ?? 0);
  // The times of a model that is not loaded are not shown, so they can seem to fall.
  const mean = (key) => (grown(`${key}_count`) > 0 ? grown(`${key}_sum`) / grown(`${key}_count`) : NaN);
  const bounds = Object.keys(now.sums).filter((key) => Number.isFinite(Number(key)));
  const buckets = bounds.sort((a, b) => a - b).map((key) => [Number(key), grown(key)]);
  return {
    time: now.time,
    rate: (grown("requests_total") * 1000) / (now.time - before.time),
    failing: grown("failures") / grown("requests_total"),
    latency: mean("request_seconds"),
    slowest: quantile(0.95, buckets, grown("request_seconds_count")),
    queueing: mean("queue_seconds"),
    computing: mean("compute_seconds"),
    memory: now.sums.memory_bytes,
    gpuMemory: now.sums.gpu_memory_bytes,
    queued: now.sums.queue_depth,
  };
}

/** A workflow's request counts once, and not again for each member. */
function total(points, members, time) {
  const sum = (some, of) => some.reduce((sofar, each) => sofar + (of(each) || 0), 0);
  const called = [...points].filter(([name]) => !members.has(name)).map(([, point]) => point);
  const timed = called.filter((each) => Number.isFinite(each.latency));
  return {
    time,
    rate: called.some((each) => Number.isFinite(each.rate)) ? sum(called, (each) => each.rate) : NaN,
    latency: sum(timed, (each) => each.latency * each.rate) / sum(timed, (each) => each.rate),
    memory: sum([...points.values()], (each) => each.memory),
  };
}

const within = (span, time, points) => points.filter((each) => time - each.time <= span);

export class History {
  totals = [];
  #models = new Map();

  /** The model's points, oldest first. */
  of(name) {
    return this.#models.get(name)?.points ?? [];
  }

  /** Takes a reading of every name that has been counted, since a store's model may be evicted by now. */
  record(text, loads, time) {
    const [parsed, models] = [parse(text), new Map()];
    // A name that the last reading lacked had no requests then.
    const absent = { readings: this.totals.slice(-1).map(({ time }) => ({ time, sums: {} })), points: [] };
    for (const name of new Set([...parsed.keys(), ...loads.map((each) => each.name)])) {
      const now = { time, sums: parsed.get(name) ?? {} };
      const old = this.#models.get(name) ?? absent;
      // A count that fell has started again.
      const earlier = old.readings.filter((each) => (each.sums.requests_total ?? 0) <= (now.sums.requests_total ?? 0));
      const readings = [...within(WINDOW_MS, time, earlier), now];
      models.set(name, { readings, points: [...within(HISTORY_MS, time, old.points), measure(now, readings[0])] });
    }
    this.#models = models;
    const latest = new Map([...models].map(([name, { points }]) => [name, points.at(-1)]));
    const members = new Set(loads.filter((each) => each.isMember).map((each) => each.name));
    this.totals = [...within(HISTORY_MS, time, this.totals), total(latest, members, time)];
  }
}

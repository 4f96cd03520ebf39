// The panel that shows one model, and scales and unloads it.

import { call, pathOf } from "./api.js";
import { addFigure } from "./chart.js";
import { confirmUnload } from "./dialogs.js";
import { byId, onSubmit, setCells, setOptions, setText } from "./dom.js";
import * as format from "./format.js";
import { stateOf } from "./models.js";
import { Output } from "./output.js";
import { Trial } from "./trial.js";

function cellsOf({ pid, status, startTime, gpu, gpuMemoryUsage, memoryUsage }) {
  const device = gpu === null ? "CPU" : `GPU ${gpu}, ${format.bytes(gpuMemoryUsage)}`;
  const state = status[0] + status.slice(1).toLowerCase();
  return [pid ?? "–", state, format.since(startTime), device, format.bytes(memoryUsage)];
}

export class Detail {
  output = new Output();
  /** The chosen model's name, and the key of the chosen version. */
  name = null;
  key = "";
  #shown = null;
  #record = null;
  #trial = new Trial();
  #isEditing = false;
  #figures = [
    ["Requests/s", "rate"],
    ["Latency, mean", "latency"],
    ["Latency, p95", "slowest"],
    ["Time in queue"],
    ["Time computing"],
    ["Restarts"],
  ].map((each) => addFigure(byId("figures"), ...each));

  constructor(onChange) {
    byId("version").onchange = ({ target }) => {
      this.key = target.value;
      onChange();
    };
    byId("unload").onclick = () => confirmUnload(this.#record, onChange);
    byId("scale").oninput = () => (this.#isEditing = true);
    onSubmit(byId("scale"), byId("scale-error"), async ({ min_worker: min, max_worker: max }) => {
      const bounds = { min_worker: min.valueAsNumber };
      if (max.valueAsNumber > min.valueAsNumber) bounds.max_worker = max.valueAsNumber;
      await call("PUT", `models/${pathOf(this.#record)}`, bounds);
      this.#isEditing = false;
      onChange();
    });
  }

  choose(name, key = "") {
    [this.name, this.key] = [name, key];
  }

  /** `described` is the server's account of the version that was chosen when it was asked. */
  show(model, described, isMultiModel) {
    byId("detail").hidden = !model;
    if (!model) return this.choose((this.#shown = null));
    const record = (this.#record = model.records.find((each) => each.key === this.key) ?? model.records.at(-1));
    this.key = record?.key ?? model.name;
    if (this.key !== this.#shown) this.#start(record ?? model);
    const full = described?.key === this.key ? described : null;
    const state = stateOf(record);

    setText(byId("name"), model.name);
    setText(byId("state"), state.label, state.tone);
    setText(byId("url"), full?.modelUrl ?? model.storeUrl ?? "");
    setOptions(byId("version"), model.records.map(({ key, version }) => [key, version ? `v${version}` : "No version"]));
    byId("version").value = this.key;
    // Only its workflow can call or change a member.
    const canChange = isMultiModel && record && !record.isMember;
    const visible = {
      version: model.records.length > 1,
      unload: canChange,
      bounds: canChange && record.status === "READY",
      stored: !record,
      trying: !record || (record.status === "READY" && !record.isMember),
      loading: record?.status === "PENDING",
      traffic: record?.status === "READY",
      failure: full?.error ?? full?.lastError,
      running: full && record.status !== "FAILED",
      configuration: full && record.status === "READY",
    };
    for (const [id, isVisible] of Object.entries(visible)) byId(id).hidden = !isVisible;
    this.#showTraffic(model);
    this.#trial.show(record);
    if (full) this.#showDescription(full);
  }

  #start(target) {
    this.#shown = this.key;
    this.#isEditing = false;
    setText(byId("scale-error"), "");
    this.#trial.reset(target);
    this.output.reset(target.name);
    byId("detail").scrollTop = 0;
  }

  #showTraffic(model) {
    const [rate, latency, slowest, queueing, computing, restarts] = this.#figures;
    rate(format.number(model.rate), model.failing ? `${format.percent(model.failing)} fail` : "", model.points);
    latency(format.seconds(model.latency), "", model.points);
    slowest(format.seconds(model.slowest), "", model.points);
    queueing(format.seconds(model.queueing), model.queued ? `${model.queued} waiting` : "");
    computing(format.seconds(model.computing));
    restarts(format.whole(model.restarts));
  }

  #showDescription({ error, lastError, workers, settings, minWorkers, maxWorkers }) {
    setText(byId("failure-title"), error ? "Error" : "Last error");
    setText(byId("failure-text"), error ?? lastError ?? "");
    const step = workers.length ? `Starting an instance, for ${format.since(workers[0].startTime)} so far.` : null;
    setText(byId("loading-text"), step ?? "Fetching and preparing its files.");
    setCells(byId("instances"), workers.map(cellsOf));
    setCells(byId("settings"), Object.entries(settings));
    if (!this.#isEditing) {
      const { min_worker: min, max_worker: max } = byId("scale").elements;
      [min.value, max.value] = [minWorkers, maxWorkers];
    }
  }
}

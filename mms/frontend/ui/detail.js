// The panel that shows one model, and scales and unloads it.

import { call } from "./api.js";
import { addFigure } from "./chart.js";
import { confirm } from "./dialogs.js";
import { byId, onSubmit, setCells, setOptions, setText } from "./dom.js";
import * as format from "./format.js";
import { Interface } from "./interface.js";
import { stateOf } from "./models.js";
import { Output } from "./output.js";
import { select } from "./selection.js";
import { Trial } from "./trial.js";
import { Versions } from "./versions.js";

const labelOf = ({ version }) => (version ? `v${version}` : "No version");

function cellsOf({ pid, status, startTime, gpu, gpuMemoryUsage, memoryUsage }) {
  const device = gpu === null ? "CPU" : `GPU ${gpu}, ${format.bytes(gpuMemoryUsage)}`;
  const state = status[0] + status.slice(1).toLowerCase();
  return [pid ?? "–", state, format.since(startTime), device, format.bytes(memoryUsage)];
}

export class Detail {
  output = new Output();
  /** The shown model's name, and the key of the shown load. */
  name = "";
  key = "";
  #model = null;
  #load = null;
  #trial = new Trial();
  #interface = new Interface((requests) => this.#trial.offer(requests));
  #versions;
  #onChange;
  #visit = new AbortController();
  #isEditing = false;
  #figures = [
    ["Requests/s", "rate"],
    ["Latency, mean", "latency"],
    ["Latency, p95", "slowest"],
    ["Time in queue"],
    ["Time computing"],
    ["Restarts of this load"],
  ].map((each) => addFigure(byId("figures"), ...each));

  constructor(onChange) {
    this.#onChange = onChange;
    this.#versions = new Versions(onChange);
    byId("version").onchange = ({ target }) => select(this.name, target.value);
    byId("unload").onclick = () => this.#unload(this.#load, this.#model.loads);
    byId("scale").oninput = ({ target }) => {
      const { min_worker: min, max_worker: max } = target.form.elements;
      if (target === min && max.valueAsNumber < min.valueAsNumber) max.value = min.value;
      this.#isEditing = true;
    };
  }

  /** `described` is the server's account of the load that was shown when it was asked. */
  show(model, key, described, isMultiModel) {
    byId("detail").hidden = !model;
    if (!model) return void (this.name = this.key = "");
    const [loads, before] = [model.loads, this.key];
    const load = loads.find((each) => each.key === key) ?? loads.findLast((each) => !each.isCompanion);
    [this.#model, this.#load, this.name, this.key] = [model, load, model.name, load?.key ?? model.name];
    if (this.key !== before) this.#start();
    const full = described?.key === this.key ? described : null;
    const state = stateOf(load);

    setText(byId("name"), model.name);
    setText(byId("state"), state.label, state.tone);
    setText(byId("url"), full?.modelUrl ?? model.storeUrl ?? "");
    setOptions(byId("version"), loads.map((each) => [each.key, labelOf(each)]));
    byId("version").value = this.key;
    // Only its workflow can call or change a member, and a further folder goes with the load that has it.
    const canChange = isMultiModel && load && !load.isMember && !load.isCompanion;
    const visible = {
      version: loads.length > 1,
      unload: canChange,
      bounds: canChange && load.status === "READY",
      stored: !load,
      member: load?.isMember,
      trying: !load || (load.status === "READY" && !load.isMember),
      loading: load?.status === "PENDING",
      traffic: load?.status === "READY",
      failure: full?.error ?? full?.lastError,
      remarks: full?.notes.length,
      running: full && load.status !== "FAILED",
      configuration: full && load.status === "READY",
    };
    for (const [id, isVisible] of Object.entries(visible)) byId(id).hidden = !isVisible;
    this.#showTraffic(model, load, full?.release);
    this.#versions.show(model.name, full?.release, isMultiModel);
    this.#interface.show(model, load, key === this.key);
    if (full) this.#showDescription(full);
  }

  /** Nothing that was typed or started for the previous load carries over. */
  #start() {
    this.#visit.abort();
    const { signal } = (this.#visit = new AbortController());
    this.#isEditing = false;
    setText(byId("scale-error"), "");
    onSubmit(byId("scale"), byId("scale-error"), (fields) => this.#scale(fields), signal);
    for (const part of [this.#trial, this.#interface, this.#versions]) part.reset(signal);
    this.output.reset(this.name);
    byId("detail").scrollTop = 0;
  }

  async #scale({ min_worker: { valueAsNumber: min }, max_worker: { valueAsNumber: max } }) {
    if (max < min) throw new Error(`Max (${max}) cannot be below Min (${min}).`);
    await call("PUT", `models/${this.#load.path}`, { min_worker: min, ...(max > min && { max_worker: max }) });
    this.#isEditing = false;
    this.#onChange();
  }

  #unload(load, loads) {
    const others = loads.filter((each) => each !== load && !each.isCompanion);
    const going = load.folders.length > 1 ? load.folders.map((each) => `v${each}`).join(", ") : labelOf(load).toLowerCase();
    const which = others.length || load.folders.length > 1 ? ` (${going})` : "";
    const effect = "Requests that it has accepted will finish, and then its processes will end.";
    confirm({ question: `Unload ${load.name}${which}?`, effect, verb: "Unload" }, async () => {
      const unloading = call("DELETE", `models/${load.path}`);
      select(others.length ? load.name : "");
      if (others.length) byId("name").focus();
      await unloading;
      this.#onChange();
    });
  }

  #showTraffic(model, load, release) {
    const [rate, latency, slowest, queueing, computing, restarts] = this.#figures;
    const isShared = model.loads.length > 1 || release?.versions.length > 1;
    setText(byId("traffic-title"), `Last 10 seconds${isShared ? ", all versions together" : ""}`);
    rate(format.number(model.rate), model.failing ? `${format.percent(model.failing)} fail` : "", model.points);
    latency(format.seconds(model.latency), "", model.points);
    slowest(format.seconds(model.slowest), "", model.points);
    queueing(format.seconds(model.queueing), model.queued ? `${model.queued} waiting` : "");
    computing(format.seconds(model.computing));
    restarts(format.whole(load?.restarts));
  }

  #showDescription({ error, lastError, notes, workers, settings, minWorkers, maxWorkers }) {
    setText(byId("failure-title"), error ? "Error" : "Last error");
    setText(byId("failure-text"), error ?? lastError ?? "");
    const step = workers.length ? `Starting an instance, for ${format.since(workers[0].startTime)} so far.` : null;
    setText(byId("loading-text"), step ?? "Fetching and preparing its files.");
    setCells(byId("instances"), workers.map(cellsOf));
    setText(byId("start"), workers[0]?.start ? `Start: ${workers[0].start}` : "");
    setText(byId("notes"), notes.join("\n"));
    setCells(byId("settings"), Object.entries(settings));
    if (!this.#isEditing) {
      const { min_worker: min, max_worker: max } = byId("scale").elements;
      [min.value, max.value] = [minWorkers, maxWorkers];
    }
  }
}

// What a model takes and gives: its signatures or its steps, and the requests that follow from them.

import { read } from "./api.js";
import { byId, setCells, setText } from "./dom.js";

const GUESS = '{"instances": [[1.0, 2.0]]}';
const GUESS_BY_CONVENTION = { model_fn: "[[1.0, 2.0]]" }; // Its default functions take the bare rows.
const UNKNOWN = { models: [], steps: [], sample: null };

function whyGuessed(load) {
  if (!load) return "This body is a guess, because the model's files have not been read yet.";
  return load.hasUserCode
    ? "This body is a guess, because the model's own code decides what it takes."
    : "This body is a guess, because no short JSON fits the model's inputs.";
}

function requestsFor({ model, load, isNamed }, { models, sample }) {
  const own = sample ?? models.find((each) => each.name === model.name)?.sample;
  const guess = GUESS_BY_CONVENTION[load?.convention] ?? GUESS;
  const request = (path, body) => ({ path, body: body ?? guess, note: body ? "" : whyGuessed(load) });
  const [byName, isAlone] = [`predictions/${model.name}`, model.loads.length < 2];
  // The name alone follows the model's rule, which may lead to another load than the one that is shown.
  const paths = isAlone ? [byName] : [byName, `predictions/${load.path}`];
  if (isNamed) paths.reverse();
  if (load?.folders.length > 1) paths.push(...load.folders.map((each) => `${byName}/${each}`));
  const requests = paths.map((path) => request(path, own));
  // A handler may want another format than the signature's. These routes enter below it.
  const number = load?.version ?? load?.folders.at(-1);
  if (isAlone || /^\d+$/.test(number)) {
    const version = isAlone ? "" : `/versions/${number}`;
    requests.push(...models.map((each) => request(`v1/models/${encodeURIComponent(each.name)}${version}:predict`, each.sample)));
  }
  return requests;
}

export class Interface {
  #known = UNKNOWN;
  #askedFor = null; // This is the `created` of a load, so each new load is asked anew.
  #shown;
  #signal;
  #onRequests;

  constructor(onRequests) {
    this.#onRequests = onRequests;
  }

  reset(signal) {
    [this.#known, this.#askedFor, this.#signal] = [UNKNOWN, null, signal];
    setText(byId("signature-note"), "");
  }

  /** `isNamed` says that the operator has chosen this load among several. */
  async show(model, load, isNamed) {
    this.#shown = { model, load, isNamed };
    this.#render();
    if (load?.status !== "READY" || this.#askedFor === load.created) return;
    const signal = this.#signal;
    const isCurrent = () => !signal.aborted && this.#askedFor === load.created;
    this.#askedFor = load.created;
    try {
      const known = await read("ui/signatures", { key: load.key });
      if (!isCurrent()) return;
      this.#known = known;
      setText(byId("signature-note"), "");
    } catch (error) {
      if (!isCurrent()) return;
      [this.#known, this.#askedFor] = [UNKNOWN, null]; // The next refresh tries again.
      setText(byId("signature-note"), error.message);
    }
    this.#render();
  }

  #render() {
    const { models, steps } = this.#known;
    const ports = models.flatMap(({ name, ports }) =>
      ports.map((each) => ({ ...each, group: models.length > 1 ? `${name}: ${each.signature}` : each.signature })),
    );
    setCells(
      byId("ports"),
      ports.map(({ group, role, name, type }, y) => [group === ports[y - 1]?.group ? "" : group, role, name, type]),
    );
    setText(byId("columns"), models[0]?.columns ? `Columns: ${models[0].columns}` : "");
    setText(byId("steps"), steps.join("\n"));
    byId("signature").hidden = !ports.length && !byId("signature-note").textContent;
    byId("workflow").hidden = !steps.length;
    this.#onRequests(requestsFor(this.#shown, this.#known));
  }
}

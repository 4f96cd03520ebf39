// A model's versions side by side, with the rule that shares requests among them.

import { call } from "./api.js";
import { confirm } from "./dialogs.js";
import { arrange, byId, element, onSubmit, setOptions, setText } from "./dom.js";
import * as format from "./format.js";

const STATES = { PENDING: "loading", FAILED: "failed", STORED: "not loaded" };

const milliseconds = (value) => format.seconds(value === null ? NaN : value / 1000);

function ruleOf({ policy, pin }) {
  if (pin) return `Pinned to v${pin}`;
  return { weighted: "By weights", round_robin: "In turn", pinned: "Pinned" }[policy] ?? "The highest answers";
}

function shadowOf({ version, requests, agreement, largestDifference, errors, dropped, latencyMs }) {
  if (!requests) return `Shadow v${version} has answered no copy yet.`;
  const compared = `${format.percent(agreement)} agree, largest difference ${format.figure(largestDifference)}`;
  const parts = [agreement === null ? "none compared" : compared, `${format.whole(errors)} failed`, `${format.whole(dropped)} dropped`];
  return `Shadow v${version} got ${format.whole(requests)} copies: ${parts.join(", ")}, ${milliseconds(latencyMs)} each.`;
}

class Row {
  weight = Object.assign(element("input"), { type: "number", min: 0, step: "any", required: true });
  #pin = element("button", "", "Pin");
  #state = element("small");
  #cells = Array.from({ length: 4 }, () => element("td", "number"));

  constructor(version) {
    this.weight.ariaLabel = `Weight of v${version}`;
    Object.assign(this.#pin, { name: "pin", value: version, ariaLabel: `Pin v${version}`, formNoValidate: true });
    const controls = element("td", "number controls", this.weight, this.#pin);
    this.node = element("tr", "", element("td", "", `v${version}`, this.#state), ...this.#cells, controls);
  }

  show({ status, stopped, share, requests, errors, latencyMs }, weight, isEditing) {
    setText(this.#state, stopped ? "stopped" : (STATES[status] ?? ""), stopped || status === "FAILED" ? "bad" : "quiet");
    const texts = [format.percent(share), format.whole(requests), format.percent(errors / requests), milliseconds(latencyMs)];
    texts.forEach((text, x) => setText(this.#cells[x], text));
    if (!isEditing) this.weight.value = weight ?? Math.round(share * 1000) / 10;
  }
}

export class Versions {
  #form = byId("release");
  #rows = new Map();
  #name = "";
  #isEditing = false;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#form.oninput = () => (this.#isEditing = true);
    byId("rollback").onclick = () => this.#rollBack(this.#name);
  }

  reset(signal) {
    [this.#rows, this.#isEditing] = [new Map(), false];
    setText(byId("release-error"), "");
    onSubmit(this.#form, byId("release-error"), (fields, button) => this.#change(fields, button), signal);
  }

  /** One version needs no table, unless the gate has something to say of it. */
  show(name, release, canChange) {
    this.#name = name;
    byId("versions").hidden = !(release?.versions.length > 1 || release?.replay);
    if (byId("versions").hidden) return;
    const { versions, shadow, replay, policy } = release;
    this.#form.classList.toggle("read-only", !canChange);
    this.#rows = new Map(versions.map(({ version }) => [version, this.#rows.get(version) ?? new Row(version)]));
    // A version that is down for a moment has no share, and keeps its weight.
    const weightOf = (version) => (policy === "weighted" ? (release.weights[version] ?? 0) : null);
    for (const each of versions) this.#rows.get(each.version).show(each, weightOf(each.version), this.#isEditing);
    arrange(byId("shares"), [...this.#rows.values()].map((each) => each.node));
    setText(byId("rule"), ruleOf(release));
    const { highest, shadow: chosen } = this.#form.elements;
    highest.hidden = policy === "highest";
    setOptions(chosen, [["none", "No shadow"], ...versions.map(({ version }) => [version, `v${version}`])]);
    if (!this.#isEditing) chosen.value = shadow?.version ?? "none";
    setText(byId("shadow"), shadow ? shadowOf(shadow) : "");
    setText(byId("replay"), replay ? `Replay: ${replay}` : "");
    const stopped = versions.filter((each) => each.stopped);
    setText(byId("stopped"), stopped.map((each) => `v${each.version} gets no requests: ${each.stopped}`).join("\n"));
  }

  async #change(fields, button) {
    const weighted = [...this.#rows].filter(([, row]) => row.weight.valueAsNumber > 0);
    if (button.name === "weights" && !weighted.length) throw new Error("Give at least one version a weight above 0.");
    const changes = {
      pin: { default_version: button.value },
      weights: { traffic: weighted.map(([version, row]) => `${version}:${row.weight.value}`).join(",") },
      highest: { version_policy: "highest" },
      copy: { shadow: fields.shadow.value },
    };
    await call("PUT", `models/${this.#name}`, changes[button.name]);
    this.#isEditing = false;
    this.#onChange();
  }

  #rollBack(name) {
    const effect = "It will be pinned to the version below the one that answers now. No request is lost.";
    confirm({ question: `Roll ${name} back?`, effect, verb: "Roll back" }, async () => {
      await call("POST", `models/${name}/rollback`);
      this.#isEditing = false;
      this.#onChange();
    });
  }
}

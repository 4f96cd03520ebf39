// The list of models, with its filter and its order.

import { Chart } from "./chart.js";
import { arrange, byId, element, setText } from "./dom.js";
import * as format from "./format.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
const orLast = (value) => (Number.isFinite(value) ? value : -1);

class Row {
  button = element("button");
  #about = element("small");
  #state = element("span", "state");
  #instances = element("td", "number third");
  #memory = element("td", "number second");
  #failing = element("td", "number third");
  #rate = element("span");
  #latency = element("span");
  #charts = [new Chart("rate"), new Chart("latency")];
  node = element(
    "tr",
    "",
    element("td", "", this.button, this.#about),
    element("td", "", this.#state),
    this.#instances,
    this.#memory,
    element("td", "number", this.#charts[0].node, this.#rate),
    element("td", "number second", this.#charts[1].node, this.#latency),
    this.#failing,
  );

  constructor(name, onOpen) {
    this.button.textContent = name;
    this.node.onclick = () => onOpen(name);
  }

  show(model, isOpen) {
    this.node.ariaCurrent = String(isOpen);
    setText(this.#about, model.about);
    setText(this.#state, model.state.label, model.state.tone);
    setText(this.#instances, model.ready < model.wanted ? `${model.ready} of ${model.wanted}` : model.ready);
    setText(this.#memory, format.bytes(model.memory || NaN));
    setText(this.#rate, format.number(model.rate));
    setText(this.#latency, format.seconds(model.latency));
    setText(this.#failing, format.percent(model.failing), model.failing ? "bad" : "quiet");
    for (const chart of this.#charts) chart.draw(model.points);
  }
}

export class Table {
  #table = byId("models");
  #filter = byId("filter");
  #rows = new Map();
  #column = "name";
  #ascending = true;
  #latest = [[], null, ""];
  #onOpen;

  constructor(onOpen) {
    this.#onOpen = onOpen;
    this.#filter.oninput = () => this.show(...this.#latest);
    for (const button of this.#table.querySelectorAll("[data-sort]")) button.onclick = () => this.#sortBy(button);
    byId("list").onkeydown = (event) => this.#move(event);
  }

  /** If the model has gone, the focus goes to what is left. */
  focus(name) {
    const row = this.#rows.get(name)?.button;
    [row, this.#filter, byId("first-load")].find((each) => each?.checkVisibility())?.focus();
  }

  show(models, openName, note) {
    this.#latest = [models, openName, note];
    const words = this.#filter.value.toLowerCase().split(/\s+/);
    const shown = models.filter(({ name, state, about, isLoaded }) =>
      words.every((word) => (word === "loaded" ? isLoaded : `${name} ${state.label} ${about}`.toLowerCase().includes(word))),
    );
    shown.sort((a, b) => (this.#ascending ? 1 : -1) * this.#compare(a, b) || byName(a.name, b.name));
    this.#rows = new Map(models.map(({ name }) => [name, this.#rows.get(name) ?? new Row(name, this.#onOpen)]));
    for (const model of shown) this.#rows.get(model.name).show(model, model.name === openName);
    arrange(this.#table.tBodies[0], shown.map(({ name }) => this.#rows.get(name).node));
    setText(byId("count"), shown.length < models.length ? `${shown.length} of ${models.length}` : note);
    byId("no-match").hidden = shown.length > 0;
  }

  #compare(a, b) {
    if (this.#column === "name") return byName(a.name, b.name);
    if (this.#column === "state") return a.state.rank - b.state.rank;
    return orLast(a[this.#column]) - orLast(b[this.#column]);
  }

  #sortBy(button) {
    const column = button.dataset.sort;
    this.#ascending = column === this.#column ? !this.#ascending : !button.closest(".number");
    this.#column = column;
    this.#table.querySelector("[aria-sort]").ariaSort = null;
    button.parentNode.ariaSort = this.#ascending ? "ascending" : "descending";
    this.show(...this.#latest);
  }

  /** The arrow keys go through the filter and the rows. */
  #move(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const stops = [this.#filter, ...this.#table.tBodies[0].querySelectorAll("button")];
    stops[stops.indexOf(event.target) + step]?.focus();
  }
}

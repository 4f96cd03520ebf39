// The recent log lines of one model.

import { read } from "./api.js";
import { byId, element } from "./dom.js";
import * as format from "./format.js";

const MOST_LINES = 200;
const TONES = { WARNING: "wary", ERROR: "bad", CRITICAL: "bad" };

function lineOf({ time, level, message }) {
  const line = element("div", "", element("time", "", format.clock(time * 1000)), message);
  const tone = TONES[level.toUpperCase()];
  if (tone) line.dataset.tone = tone;
  return line;
}

export class Output {
  #node = byId("output");
  #query = null;

  reset(model) {
    this.#query = { model, limit: MOST_LINES };
    this.#node.replaceChildren();
  }

  async refresh() {
    const [node, query] = [this.#node, this.#query];
    const { lines, next } = await read("logs", query);
    if (query !== this.#query) return;
    if (next < query.after) return this.reset(query.model); // The server has restarted.
    // Without `after` the server gives the latest lines, which lets a chatty model's output catch up.
    if (!query.after) node.replaceChildren();
    this.#query = { ...query, after: next };
    if (query.after && lines.length === MOST_LINES) delete this.#query.after;
    const isAtEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 8;
    node.append(...lines.map(lineOf));
    while (node.childElementCount > MOST_LINES) node.firstChild.remove();
    if (isAtEnd) node.scrollTop = node.scrollHeight;
  }
}

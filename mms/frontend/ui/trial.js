// A model's signature, and the box that sends it a request.

import { pathOf, read } from "./api.js";
import { byId, onSubmit, setCells, setOptions, setText } from "./dom.js";
import * as format from "./format.js";

const LONGEST_REPLY = 100_000;

/** Shows the body as it arrives, since a model may stream it. */
async function showReply(reply, node) {
  const decoder = new TextDecoder();
  const reader = reply.body?.getReader();
  let text = "";
  for (let chunk; (chunk = (await reader?.read())?.value); ) {
    if (text.length <= LONGEST_REPLY) text += decoder.decode(chunk, { stream: true });
    setText(node, text.length > LONGEST_REPLY ? `${text.slice(0, LONGEST_REPLY)} … (cut short)` : text.trimEnd());
  }
}

export class Trial {
  #form = byId("trial");
  #fields = this.#form.elements;
  #samples = new Map(); // The keys are routes.
  #offered = "";
  #hasAsked = false;
  #visit = new AbortController();

  constructor() {
    onSubmit(this.#form, byId("reply"), () => this.#send());
    this.#fields.path.onchange = () => this.#offerSample();
    this.#form.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#form.requestSubmit();
    };
  }

  /** Starts afresh, and drops whatever is on its way for the previous model. */
  reset(target) {
    this.#visit.abort();
    this.#visit = new AbortController();
    this.#hasAsked = false;
    this.#fields.body.value = this.#offered = "";
    for (const id of ["outcome", "reply"]) setText(byId(id), "");
    this.#showModels(target, []);
  }

  /** The signature is asked for once, and only when an instance is there to give it. */
  async show(record) {
    byId("signature").hidden = !record?.hasTensors || record.isMember;
    if (byId("signature").hidden || this.#hasAsked) return;
    setText(byId("signature-note"), record.ready ? "" : "It will appear once an instance is running.");
    if (!record.ready) return;
    this.#hasAsked = true;
    const { signal } = this.#visit;
    try {
      const { models } = await read("ui/signatures", { key: record.key });
      if (!signal.aborted) this.#showModels(record, models);
    } catch (error) {
      if (!signal.aborted) setText(byId("signature-note"), error.message);
    }
  }

  #showModels(record, models) {
    const ports = models.flatMap(({ name, ports }) =>
      ports.map((each) => ({ ...each, group: models.length > 1 ? `${name}: ${each.signature}` : each.signature })),
    );
    setCells(
      byId("ports"),
      ports.map(({ group, role, name, type }, y) => [group === ports[y - 1]?.group ? "" : group, role, name, type]),
    );
    const own = models.find((each) => each.name === record.name);
    this.#samples = new Map([[`predictions/${pathOf(record)}`, own?.sample]]);
    // A handler may want another format than the signature's. These routes enter below it.
    if (!record.version || /^\d+$/.test(record.version)) {
      const version = record.version ? `/versions/${record.version}` : "";
      for (const { name, sample } of models) {
        this.#samples.set(`v1/models/${encodeURIComponent(name)}${version}:predict`, sample);
      }
    }
    setOptions(this.#fields.path, [...this.#samples.keys()].map((path) => [path, `POST /${path}`]));
    this.#offerSample();
  }

  #offerSample() {
    const { body, path } = this.#fields;
    if (body.value === this.#offered) body.value = this.#offered = this.#samples.get(path.value) ?? "";
  }

  async #send() {
    const { path, type, body } = this.#fields;
    const { signal } = this.#visit;
    const began = performance.now();
    setText(byId("outcome"), "Waiting…", "quiet");
    try {
      const headers = { "Content-Type": type.value };
      const reply = await fetch(path.value, { method: "POST", headers, body: body.value, signal });
      await showReply(reply, byId("reply"));
      const took = format.seconds((performance.now() - began) / 1000);
      setText(byId("outcome"), `${`${reply.status} ${reply.statusText}`.trim()} · ${took}`, reply.ok ? "good" : "bad");
    } catch (error) {
      if (signal.aborted) return;
      setText(byId("outcome"), "No complete reply", "bad");
      throw error;
    }
  }
}

// The box that sends a model a request, and shows the same request as a command.

import { UNREACHABLE } from "./api.js";
import { byId, onSubmit, setOptions, setText } from "./dom.js";
import * as format from "./format.js";

const LONGEST_REPLY = 100_000;
const LONGEST_ARGUMENT = 2000;

const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function asCurl(path, type, body) {
  const command = `curl ${quote(new URL(path, location).href)} -H ${quote(`Content-Type: ${type}`)}`;
  if (body.length <= LONGEST_ARGUMENT) return `${command} --data-raw ${quote(body)}`;
  return `# Save the body above as request.txt first.\n${command} --data-binary @request.txt`;
}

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
  #requests = [];
  #offered = "";

  constructor() {
    this.#form.oninput = () => this.offer(this.#requests);
    this.#form.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#form.requestSubmit();
    };
  }

  /** Starts afresh. When `signal` aborts, a request that is on its way is dropped. */
  reset(signal) {
    this.#form.reset();
    this.#fields.path.replaceChildren();
    this.#offered = "";
    for (const id of ["outcome", "reply"]) setText(byId(id), "");
    onSubmit(this.#form, byId("reply"), () => this.#send(signal), signal);
  }

  /** Each request has a path, a body and a note. A body that the operator has changed is kept. */
  offer(requests) {
    const { body, path, type } = this.#fields;
    this.#requests = requests;
    setOptions(path, requests.map((each) => [each.path, `POST /${each.path}`]));
    const chosen = requests.find((each) => each.path === path.value);
    const isUntouched = body.value === this.#offered;
    if (isUntouched && body.value !== chosen.body) body.value = this.#offered = chosen.body;
    setText(byId("guess"), isUntouched ? chosen.note : "");
    setText(byId("curl"), asCurl(path.value, type.value, body.value));
  }

  async #send(signal) {
    const { path, type, body } = this.#fields;
    const headers = new Headers({ "Content-Type": type.value });
    const began = performance.now();
    setText(byId("outcome"), "Waiting…", "quiet");
    try {
      const reply = await fetch(path.value, { method: "POST", headers, body: body.value, signal });
      await showReply(reply, byId("reply"));
      const version = reply.headers.get("X-Model-Version");
      const took = format.seconds((performance.now() - began) / 1000);
      const parts = [`${reply.status} ${reply.statusText}`.trim(), version && `v${version}`, took];
      setText(byId("outcome"), parts.filter(Boolean).join(" · "), reply.ok ? "good" : "bad");
    } catch (cause) {
      if (signal.aborted) return;
      setText(byId("outcome"), "No complete reply", "bad");
      const received = byId("reply").textContent;
      throw new Error(received ? `${received}\n\nThe reply broke off here.` : UNREACHABLE, { cause });
    }
  }
}

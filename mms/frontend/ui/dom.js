// Changes to the document. Strings only ever become text, and what has not changed is left alone,
// so that a refresh takes away neither the focus nor a selection.

export const byId = (id) => document.getElementById(id);

export function element(tag, className = "", ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function setText(node, text, tone) {
  if (node.textContent !== String(text)) node.textContent = text;
  if (!tone) delete node.dataset.tone;
  else if (node.dataset.tone !== tone) node.dataset.tone = tone;
}

/** Makes a table's body show these rows of strings. */
export function setCells(body, rows) {
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((texts, y) => {
    const row = body.rows[y] ?? body.insertRow();
    texts.forEach((text, x) => setText(row.cells[x] ?? row.insertCell(), text));
  });
}

/** Makes a select offer these [value, label] pairs, and keeps its choice if that is still among them. */
export function setOptions(select, options) {
  const shown = [...select.options].map((each) => [each.value, each.text]);
  if (JSON.stringify(shown) === JSON.stringify(options)) return;
  const chosen = select.value;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value, false, value === chosen)));
}

/** Makes these the children, in order. Moving a node would blur it, so the rest move around the focused one. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Runs `action` on each submission, one at a time, and shows what it throws in `problem`. Once `signal` has
 * aborted, the form is free for another use, and an action that still runs leaves it alone.
 */
export function onSubmit(form, problem, action, signal) {
  form.ariaBusy = "false";
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    setText(problem, "");
    try {
      await action(form.elements, event.submitter);
    } catch (error) {
      if (!signal?.aborted) setText(problem, error.message);
    } finally {
      if (!signal?.aborted) form.ariaBusy = "false";
    }
  };
}

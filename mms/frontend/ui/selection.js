// The selected model is kept in the URL, so that reloading, Back and a shared link all work.

/** The model's name, and the key of one of its loads. Both are empty while the list is shown alone. */
export function selection() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return { name: fields.get("model") ?? "", key: fields.get("load") ?? "" };
}

export function select(name = "", key = "") {
  const fields = Object.entries({ model: name, load: key }).filter(([, value]) => value);
  location.hash = String(new URLSearchParams(fields));
}

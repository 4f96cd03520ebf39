// Questions to the operator. A dialog stays open, with the cause, until its action succeeds.

import { call, keepToken, pathOf, read } from "./api.js";
import { byId, onSubmit, setText } from "./dom.js";

function ask(id, action) {
  const dialog = byId(id);
  if (dialog.open) return;
  const [form, problem] = [dialog.querySelector("form"), dialog.querySelector(".problem")];
  for (const cancel of dialog.querySelectorAll("[type=button]")) cancel.onclick = () => dialog.close();
  onSubmit(form, problem, async (fields) => {
    const next = await action(fields);
    dialog.close();
    form.reset();
    next();
  });
  setText(problem, "");
  dialog.showModal();
}

function readSettings(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const match = /^\s*(\w+)\s*=\s*(.*?)\s*$/.exec(line);
      if (!match) throw new Error(`Write each setting as name=value, unlike “${line}”.`);
      return match.slice(1);
    }),
  );
}

export function askForModel(onAccepted) {
  ask("load-dialog", async (fields) => {
    const [name, url] = [fields.model_name.value.trim(), fields.url.value.trim()];
    const settings = readSettings(fields.settings.value);
    await call("POST", "models", { ...settings, model_name: name, url, synchronous: false });
    return () => onAccepted(name);
  });
}

export function confirmUnload(record, onUnloaded) {
  setText(byId("unload-title"), `Unload ${record.name}${record.version ? ` version ${record.version}` : ""}?`);
  ask("unload-dialog", async () => {
    await call("DELETE", `models/${pathOf(record)}`);
    return onUnloaded;
  });
}

export function askForToken(onAccepted) {
  ask("token-dialog", async ({ token }) => {
    keepToken(token.value.trim());
    await read("ui/overview").catch((error) => {
      throw error.status === 401 ? new Error("The server refused that token.") : error;
    });
    return onAccepted;
  });
}

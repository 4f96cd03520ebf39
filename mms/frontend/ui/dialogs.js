// Questions to the operator.

import { call, keepToken, read } from "./api.js";
import { byId, onSubmit, setText } from "./dom.js";

/** Shows a failure whose dialog has closed, until the operator dismisses it. */
export function report(message) {
  setText(byId("notice-text"), message);
  byId("notice").hidden = false;
}

/** The dialog stays open, with the cause and with its fields kept, until its action succeeds. */
function ask(id, action) {
  const dialog = byId(id);
  if (dialog.open) return;
  const [form, problem] = [dialog.querySelector("form"), dialog.querySelector(".problem")];
  const visit = new AbortController();
  dialog.onclose = () => dialog.open || visit.abort();
  onSubmit(form, problem, async (fields) => {
    try {
      const next = await action(fields);
      if (visit.signal.aborted) return;
      dialog.close();
      form.reset();
      next();
    } catch (error) {
      if (!visit.signal.aborted) throw error;
      report(error.message);
    }
  }, visit.signal);
  setText(problem, "");
  dialog.showModal();
}

/** The dialog closes before the action starts, so that a slow one never holds up the next. */
export function confirm({ question, effect, verb }, action) {
  setText(byId("confirm-title"), question);
  setText(byId("confirm-effect"), effect);
  setText(byId("confirm"), verb);
  byId("confirm").onclick = () => {
    byId("confirm-dialog").close();
    action().catch((error) => report(`${verb} failed: ${error.message}`));
  };
  byId("confirm-dialog").showModal();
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

export function askForModel(onLoaded) {
  ask("load-dialog", async (fields) => {
    const [name, url] = [fields.model_name.value.trim(), fields.url.value.trim()];
    await call("POST", "models", { ...readSettings(fields.settings.value), model_name: name, url });
    return () => onLoaded(name);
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

for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
byId("dismiss").onclick = () => (byId("notice").hidden = true);

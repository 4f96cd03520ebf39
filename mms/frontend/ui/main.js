// Polls the server and hands what it says to the views. The number of requests in a refresh does not
// depend on the number of models.

import { Refusal, call, read } from "./api.js";
import { addFigure } from "./chart.js";
import { Detail } from "./detail.js";
import { askForModel, askForToken } from "./dialogs.js";
import { byId, setText } from "./dom.js";
import * as format from "./format.js";
import { Jobs } from "./jobs.js";
import { History } from "./metrics.js";
import { gather } from "./models.js";
import { select, selection } from "./selection.js";
import { Table } from "./table.js";
import { showTemplates } from "./templates.js";

const REFRESH_MS = 2000;
const WHILE_LOADING_MS = 500;
const SLOW_MS = 10_000;

const readings = new History();
const table = new Table(select);
const detail = new Detail(refresh);
const jobs = new Jobs(refresh);
const totals = [["Models"], ["Requests/s", "rate"], ["Latency, mean", "latency"], ["Memory", "memory"]].map((each) =>
  addFigure(byId("totals"), ...each),
);

let overview = null;
let store = { models: [] };
let [answeredAt, measuredAt, listedAt] = [0, 0, 0];
let [timer, running] = [0, Promise.resolve()];

function followSelection() {
  const before = detail.name;
  if (overview) render();
  if (!detail.name) table.focus(before);
  else if (detail.name !== before) byId("name").focus();
  refresh();
}

function showTotals(models) {
  const [count, rate, latency, memory] = totals;
  const [points, now] = [readings.totals, readings.totals.at(-1) ?? {}];
  const states = Map.groupBy(models.toSorted((a, b) => a.state.rank - b.state.rank), (each) => each.state.label);
  count(models.length, [...states].map(([label, { length }]) => `${length} ${label.toLowerCase()}`).join(", "));
  rate(format.number(now.rate), "", points);
  latency(format.seconds(now.latency), "", points);
  memory(format.bytes(now.memory), "", points);
  const failed = states.get("Failed")?.length;
  document.title = `${failed ? `(${failed} failed) ` : ""}mms · ${location.host}`;
}

function render() {
  const { version, multiModel, loads, open } = overview;
  const focused = document.activeElement;
  const models = gather(loads, store.models, readings);
  setText(byId("about"), `${version} · ${multiModel ? "multi-model" : "single-model, read-only"}`);
  for (const button of document.querySelectorAll("[data-loads]")) button.hidden = !multiModel;
  byId("page").hidden = false;
  byId("empty").hidden = models.length > 0;
  byId("list").hidden = byId("totals").hidden = !models.length;
  showTotals(models);
  const { name, key } = selection();
  detail.show(models.find((each) => each.name === name), key, open, multiModel);
  const note = store.nextPageToken ? `Only the first ${store.models.length} entries of the store are listed` : "";
  table.show(models, detail.name, store.problem ?? note);
  if (!focused.checkVisibility()) (detail.name ? byId("name") : table).focus();
}

async function poll() {
  const now = Date.now();
  overview = await read("ui/overview", { open: detail.key });
  render(); // The metrics of many models take a while, so this does not wait for them.
  // A refresh that comes early, after an action, leaves the charts to their own pace.
  if (now - measuredAt >= 0.9 * REFRESH_MS) {
    readings.record(await (await call("GET", "metrics")).text(), overview.loads, Date.now());
    measuredAt = now;
    render();
  }
  if (detail.name) await detail.output.refresh();
  jobs.refresh(overview.hasJobs);
  if (now - listedAt >= SLOW_MS) {
    if (overview.hasStore) store = await read("store").catch(({ message }) => ({ ...store, problem: message }));
    render();
    showTemplates((await read("ui/templates")).templates);
    listedAt = now;
  }
}

function showTrouble(error) {
  byId("banner").hidden = !error;
  byId("page").classList.toggle("stale", Boolean(error));
  if (!error) return;
  const cause = error instanceof Refusal ? `The server answered: ${error.message}` : error.message;
  const age = answeredAt ? ` This is how it stood at ${format.clock(answeredAt)}.` : "";
  setText(byId("banner"), `${cause}${age} Trying again…`);
  document.title = `(no answer) mms · ${location.host}`;
}

async function cycle() {
  clearTimeout(timer);
  if (document.hidden) return;
  try {
    await poll();
    answeredAt = Date.now();
    showTrouble(null);
  } catch (error) {
    if (error.status === 401) return askForToken(refresh);
    showTrouble(error);
  }
  // The open model is watched closely until it has been described, and has finished loading.
  const load = overview?.loads.find((each) => each.key === detail.key);
  const isChanging = load && (load.status === "PENDING" || load.key !== overview.open?.key);
  timer = setTimeout(refresh, isChanging ? WHILE_LOADING_MS : REFRESH_MS);
}

/** Refreshes run one at a time, so that an old answer never replaces a newer one. */
function refresh() {
  running = running.then(cycle);
  return running;
}

for (const button of document.querySelectorAll("[data-loads]")) {
  button.onclick = () => askForModel((name) => refresh().then(() => select(name)));
}
byId("close").onclick = () => select();
window.onhashchange = followSelection;
document.onvisibilitychange = refresh;
document.onkeydown = (event) => {
  if (document.querySelector("dialog[open]")) return;
  const isTyping = event.target.matches("input, textarea, select");
  if (event.key === "Escape" && detail.name && !isTyping) select();
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    byId("filter").focus();
  }
};
setText(byId("example"), `curl -X POST '${new URL("models", location)}?model_name=NAME&url=PATH'`);
refresh();

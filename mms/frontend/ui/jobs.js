// The latest batch jobs, with their progress and their failures.

import { call, read } from "./api.js";
import { confirm } from "./dialogs.js";
import { arrange, byId, element, setText } from "./dom.js";
import * as format from "./format.js";

const MOST_JOBS = 10;
const MOST_FAILURES = 5;
const TONES = { enqueuing: "wary", running: "wary", succeeded: "good", stopped: "quiet" };

function failuresOf({ failed_batches: batches, failed_rows: rows }) {
  return [
    ...batches.map((each) => `Batch ${each.batch_id}: ${each.error}`),
    ...rows.map((each) => `Row ${each.index} of batch ${each.batch_id}: ${each.error}`),
  ].join("\n");
}

class Row {
  #model = element("strong");
  #state = element("span", "state");
  #progress = Object.assign(element("progress"), { ariaLabel: "Batches done" });
  #counts = element("span", "muted");
  #stop = element("button", "danger", "Stop");
  #cause = element("p", "problem");
  #summary = element("summary");
  #text = element("pre");
  #failures = element("details", "", this.#summary, this.#text);
  #id;
  #listed = 0; // The text was read when the job had this many failures.

  constructor(id, onChange) {
    this.#id = id;
    this.#failures.ontoggle = onChange;
    const effect = "The batches that are running will finish, and their output stays.";
    this.#stop.onclick = () =>
      confirm({ question: `Stop job ${id}?`, effect, verb: "Stop" }, () => call("DELETE", `jobs/${id}`).then(onChange));
    const head = element("div", "heading", this.#model, element("span", "muted code", id), this.#state, this.#stop);
    this.node = element("li", "", head, element("div", "heading", this.#progress, this.#counts), this.#cause, this.#failures);
  }

  async show(job) {
    const { succeeded, given_up: givenUp } = job.batch_metrics;
    const [status, setAside] = [job.status.replace("status_", ""), job.rows_set_aside];
    setText(this.#model, job.model_version ? `${job.model} v${job.model_version}` : job.model);
    setText(this.#state, status[0].toUpperCase() + status.slice(1).replaceAll("_", " "), TONES[status] ?? "bad");
    Object.assign(this.#progress, { max: job.total_batches || 1, value: succeeded + givenUp });
    setText(this.#counts, `${format.whole(succeeded + givenUp)} of ${format.whole(job.total_batches)} batches`);
    setText(this.#cause, job.error ?? (job.waiting_for ? `Waiting: ${job.waiting_for}` : ""));
    this.#stop.hidden = Boolean(job.end_time);
    this.#failures.hidden = !(givenUp + setAside);
    const counts = [givenUp && `Batches given up: ${givenUp}`, setAside && `Rows set aside: ${setAside}`];
    setText(this.#summary, counts.filter(Boolean).join(" · "), "bad");
    if (this.#failures.open && this.#listed !== givenUp + setAside) {
      setText(this.#text, failuresOf((await read(`jobs/${this.#id}`, { limit: MOST_FAILURES })).job_status));
      this.#listed = givenUp + setAside;
    }
  }
}

export class Jobs {
  #rows = new Map();
  #isReading = false;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Jobs have a process of their own, whose trouble is shown here and holds up nothing else. */
  async refresh(hasJobs) {
    byId("jobs").hidden = !hasJobs;
    if (!hasJobs || this.#isReading) return;
    this.#isReading = true;
    try {
      const { jobs } = await read("jobs", { limit: MOST_JOBS });
      this.#rows = new Map(jobs.map(({ job_id: id }) => [id, this.#rows.get(id) ?? new Row(id, this.#onChange)]));
      arrange(byId("job-rows"), [...this.#rows.values()].map((each) => each.node));
      await Promise.all(jobs.map((each) => this.#rows.get(each.job_id).show(each)));
      setText(byId("jobs-error"), "");
    } catch (error) {
      setText(byId("jobs-error"), `The jobs cannot be read: ${error.message}`);
    } finally {
      this.#isReading = false;
    }
  }
}

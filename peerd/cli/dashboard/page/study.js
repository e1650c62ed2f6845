// What outlasts a round: the privacy budget, the queued and earlier tasks, and the cohort.

import { heading, html, meter, note, prose, row, table } from "./dom.js";
import { counted, number, whole } from "./format.js";
import { reading, scoreKeys, titleOf } from "./sources.js";

function protection({ scheme, aggregation }) {
  if (scheme === "local") return "Nothing leaves this site.";
  if (aggregation === "secure") return "Updates are masked, so other sites see only their sum.";
  return `Updates are not masked: with ${aggregation}, others see this site's.`;
}

export function privacy({ status }) {
  if (!status.privacy) {
    const noNoise = status.scheme === "local" ? "" : " No noise is added, so there is no privacy budget.";
    const noise = status.adds_noise ? " The task adds noise, but this site's budget cannot be read." : noNoise;
    return [heading("Privacy"), html("p", {}, protection(status), noise)];
  }
  const { epsilon, budget, delta, unit, not_covered } = status.privacy;
  return [
    heading("Privacy budget", `spent by this site, as of round ${whole(status.round)}`),
    html(
      "p",
      { class: "figure" },
      `ε ${epsilon == null ? "∞" : number(epsilon)}`,
      html("span", {}, `${budget ? ` of ${number(budget)}` : ""} per ${unit}, at δ ${delta.toExponential()}`),
    ),
    budget > 0 && meter((epsilon ?? budget) / budget, "Share of the privacy budget spent"),
    note(protection(status), not_covered.length > 0 && ` The budget does not cover: ${not_covered.join(", ")}.`),
  ];
}

function result({ chosen_round, pooled, validation_loss }) {
  const scores = pooled?.scores ?? { loss: validation_loss };
  const readings = scoreKeys(scores).map((key) => `${titleOf(key)} ${reading(key, scores[key])}`);
  if (!readings.length) return "–";
  const whose = pooled ? counted(pooled.sites, "site") : "this site";
  return [readings.join(", "), html("small", { class: "below" }, `round ${whole(chosen_round)}, held out at ${whose}`)];
}

export function tasks({ status, study }) {
  if (study.error) return [heading("Tasks"), html("p", {}, "The earlier tasks and the cohort cannot be read. ", prose(study.error))];
  if (!study.earlier_tasks.length && !status.queue.length) return null;
  const name = (text, version) => [version && `${version}. `, html("bdi", {}, text)];
  const rows = [
    study.earlier_tasks.map((task) =>
      row(name(task.name, task.version), [`${task.finished ? "finished" : "replaced"} after ${counted(task.round, "round")}`, result(task)])),
    row(name(status.task, status.task_version), ["current", ""]),
    status.queue.map((queued) => row(name(queued), ["queued", ""])),
  ];
  return [
    heading("Tasks"),
    table("Tasks", ["Task", "State", "Best round"], rows),
    !status.owner && note("Only the owner's node knows the queue."),
  ];
}

// A row of one cell is a heading, and a row that starts with a tab stands under it.
function cohortRow([title, ...cells], columns) {
  if (!cells.length) return html("tr", {}, html("th", { colspan: columns, scope: "rowgroup" }, html("bdi", {}, title)));
  return row(html("bdi", { class: title.startsWith("\t") ? "under" : "" }, title.trimStart()), cells);
}

export function cohort({ study }) {
  const [block] = study.cohort_blocks ?? [];
  if (!block) return null;
  const title = heading("Cohort", "of the sites' samples, pooled");
  if (typeof block === "string") return [title, html("p", {}, block)];
  const rows = block.rows.map((cells) => cohortRow(cells, block.header.length));
  return [title, table("Cohort", block.header, rows, "numbers cohort"), note([block.caption, ...block.notes].join(" "))];
}

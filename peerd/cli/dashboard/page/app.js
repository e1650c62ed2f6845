// Keeps the page in step with the daemon: status by polling, batches as events.

import { confusionMatrix, curves, MAX_BARS, MAX_POINTS, phaseBars } from "./charts.js";
import { html, show } from "./dom.js";
import { number, percent } from "./format.js";
import { members, stateBadge, summary, warnings } from "./panels.js";

const POLL_MILLISECONDS = 1000;
const MIN_CHART_PIXELS = 240;
const MAX_BATCHES = 2000;
const OVERVIEW_ROUNDS = MAX_POINTS - 2 * MAX_BARS;

const main = document.querySelector("main");
const outage = document.getElementById("outage");
const widthOf = (id) => Math.max(document.getElementById(id).clientWidth, MIN_CHART_PIXELS);

let status = null;
let rounds = [];
let roundsAsOf = null;
let batches = []; // of the round in flight

async function get(route) {
  const response = await fetch(`v1/${route}`).catch(() => {
    throw new Error("The dashboard has stopped. Run `peerd dashboard` again, and open its new URL.");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

// The newest rounds whole, after a thinned list of the earlier ones that is seldom fetched again.
async function freshRounds() {
  const recent = await get(`rounds?last=${MAX_BARS}`);
  if (recent.length < MAX_BARS) return recent;
  const [first] = recent;
  const joint = rounds.findIndex(
    (known) => ["task_version", "round", "model_digest"].every((key) => known[key] === first[key]),
  );
  if (joint >= 0 && joint + recent.length <= MAX_POINTS) return [...rounds.slice(0, joint), ...recent];
  return [...(await get(`rounds?to=${first.round - 1}&points=${OVERVIEW_ROUNDS}`)), ...recent];
}

function series(key) {
  const byRound = (name) => rounds.map(({ round, metrics }) => [round, metrics[name]]);
  const inFlight = batches.filter(({ round }) => round > status.round);
  return [
    { name: "Shared model, held out", tone: "accent", points: byRound(`validation_${key}`) },
    { name: "Training here", tone: "second", points: byRound(key) },
    { name: "Batches", tone: "grey", points: inFlight.map((b) => [b.round - 1 + b.progress, b.metrics[key]]) },
  ];
}

function draw() {
  if (!status) return;
  main.hidden = false;
  document.title = `${status.round}/${status.rounds} ${status.task} · peerd`;
  show("title", status.task, html("span", { class: "muted" }, " at ", html("bdi", {}, status.name)));
  show("warnings", warnings(status));
  show("summary", summary(status, rounds));
  show("members", members(status));
  for (const [key, format] of [["loss", number], ["accuracy", percent]]) {
    const otherwise = status.round ? `The trainer reports no ${key}.` : "Training has not begun.";
    show(key, curves(series(key), { width: widthOf(key), label: `${key} by round`, format, otherwise }));
  }
  show("time", phaseBars(rounds, widthOf("time")));
  show("confusion", confusionMatrix(status.confusion, status.classes, widthOf("confusion")));
  show("footer", `peerd ${status.version} · ${status.scheme} · task version ${status.task_version} · swarm ${status.swarm}`);
}

async function poll() {
  try {
    const fresh = await get("status");
    const asOf = JSON.stringify([fresh.task_version, fresh.round, fresh.model_digest, fresh.metrics]);
    if (asOf !== roundsAsOf) [rounds, roundsAsOf] = [await freshRounds(), asOf];
    status = fresh;
    outage.hidden = true;
    draw();
  } catch (error) {
    outage.textContent = error.message;
    outage.hidden = false;
  }
  main.classList.toggle("stale", !outage.hidden);
  show("state", stateBadge(outage.hidden ? status.state : "offline"));
  setTimeout(poll, POLL_MILLISECONDS);
}

new EventSource("v1/events").onmessage = ({ data }) => {
  const event = JSON.parse(data);
  if (event.kind !== "batch" || event.progress == null) return;
  const earlier = batches.filter((b) => b.round === event.round && b.progress < event.progress);
  batches = [...earlier.slice(-MAX_BATCHES), event];
};
addEventListener("resize", draw);
poll();

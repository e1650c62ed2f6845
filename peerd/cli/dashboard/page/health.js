// Is it healthy? The badge, the first answer, the warnings and the progress.

import { html, meter, note, prose } from "./dom.js";
import { capital, counted, duration, listed, rate, share, whole } from "./format.js";

const SEVERITIES = { error: "bad", warning: "wait", info: "grey" };
const DOING = {
  training: "This site is training.",
  waiting_for_peers: "This site is ready for the next exchange.",
  aggregating: "The sites are exchanging updates.",
  syncing: "This site is fetching the shared model.",
};

export const badge = (tone, text) => html("span", { class: `state ${tone}` }, text);

export const answer = (question, tone, verdict, ...details) => [
  html("h2", {}, question),
  html("p", { class: `verdict ${tone}` }, verdict),
  details,
];

export const gravest = ({ warnings }) =>
  warnings.find(({ severity }) => severity === "error") ?? warnings.find(({ severity }) => severity === "warning");

export const pausedSites = ({ peers }) => peers.filter(({ state }) => state === "paused").map(({ name }) => name);

// Training, waiting and exchanging are all parts of a healthy round, and share one calm word.
export function condition({ status, outage }) {
  if (outage) return ["bad", "offline"];
  const severity = gravest(status)?.severity;
  if (status.state === "error") return ["bad", "error"];
  if (status.state === "paused") return ["wait", "paused"];
  if (status.state === "finished") return [severity ? "wait" : "accent", "finished"];
  if (severity === "error") return ["bad", "held up"];
  if (status.stalled) return ["wait", "stalled"];
  if (status.state === "connecting") return ["wait", "connecting"];
  return severity ? ["wait", "needs attention"] : ["good", "running"];
}

function attendance(status) {
  if (status.scheme === "local") return "This task trains at this site alone.";
  const trainers = [status, ...status.peers].filter(({ trains }) => trains);
  const online = trainers.filter(({ connected, state }) => connected || state).length;
  const kind = trainers.length > status.peers.length ? "site" : "training site";
  const paused = [...(status.state === "paused" ? ["this site"] : []), ...pausedSites(status)];
  return [
    `${online} of ${counted(trainers.length, kind)} online, and a round needs ${status.min_peers}.`,
    paused.length ? ` Paused: ${listed(paused)}.` : "",
    status.signaling_connected ? "" : " The signaling server is not connected.",
  ].join("");
}

export function health(node) {
  const { status, outage } = node;
  const question = "Is it healthy?";
  if (outage) return answer(question, "bad", "No answer", note("This page shows what the node said last."));
  const [tone, word] = condition(node);
  const verdict = { running: "Yes", finished: gravest(status) ? "Finished, with warnings" : "Yes, finished" }[word];
  const count = status.warnings.length;
  return answer(
    question, tone, verdict ?? capital(word),
    html("p", {}, attendance(status)),
    note(count ? `${counted(count, "warning")}, shown below.` : "No warnings."),
  );
}

export const warnings = ({ status, outage }) =>
  (outage ? [] : status.warnings).map(({ code, message, remedy, severity }) =>
    html(
      "div",
      { class: `notice ${SEVERITIES[severity]}` },
      html("p", {}, html("b", {}, code), " ", prose(message)),
      html("p", {}, prose(remedy)),
    ));

function timing({ status, outage }) {
  if (outage) return "Last known state";
  if (status.state === "finished") return status.study?.stopped_early ? "Stopped early, since the pooled loss no longer fell" : "Finished";
  const waited = duration(Math.max(Math.floor(status.seconds_since_round), 1));
  if (status.stalled) return `No round for ${waited}`;
  if (status.seconds_left == null) return `${waited} in this round so far`;
  return `About ${duration(Math.max(Math.ceil(status.seconds_left), 1))} left`;
}

function doing({ state, exchange }) {
  if (!exchange) return DOING[state];
  const rates = exchange.send_rate == null ? "" : `, ${rate(exchange.send_rate)} out and ${rate(exchange.receive_rate)} in`;
  return `The exchange is at ${share(exchange.progress)}${rates}.`;
}

export function progress(node) {
  const { round, rounds, round_progress, exchange, scheme, state } = node.status;
  // Training fills one half of a round, and the exchange the other.
  const within = scheme === "local" ? round_progress ?? 0 : ((round_progress ?? 0) + (exchange?.progress ?? 0)) / 2;
  return [
    html("p", { class: "figure" }, `Round ${whole(round)}`, html("span", {}, ` of ${whole(rounds)}`)),
    html("div", {}, meter(state === "finished" ? 1 : (round + within) / rounds, "Share of the task done"), note(!node.outage && doing(node.status))),
    html("p", { class: "timing" }, timing(node)),
  ];
}

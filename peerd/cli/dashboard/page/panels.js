// The parts of the page that are made of text: summary tiles, warnings and members.

import { html } from "./dom.js";
import { duration, number, percent, shortKey, size } from "./format.js";

const TONES = { training: "good", aggregating: "good", finished: "accent", error: "bad", offline: "bad" };

export const stateBadge = (state) =>
  html("span", { class: `state ${TONES[state] ?? "wait"}` }, state.replaceAll("_", " "));

export const warnings = (status) =>
  status.warnings.map(({ code, message, remedy }) =>
    html(
      "div",
      { class: `notice ${status.state === "error" ? "bad" : "wait"}` },
      html("p", {}, html("code", {}, code), message),
      html("p", { class: "muted" }, remedy),
    ));

const tile = (title, figure, suffix, note, extra) =>
  html(
    "div",
    { class: "card tile" },
    html("h2", {}, title),
    html("p", { class: "figure" }, figure, html("span", {}, ` ${suffix}`)),
    extra,
    html("small", {}, note),
  );

function meter(fraction) {
  const filled = html("div");
  filled.style.width = `${100 * Math.min(fraction, 1)}%`;
  return html("div", { class: "meter" }, filled);
}

function progressTile({ round, rounds, round_progress, seconds_left, state }) {
  let note = "The time left shows after the first rounds";
  if (state === "finished") note = "Serving the model, and waiting for the next task";
  else if (seconds_left != null) note = `About ${duration(Math.ceil(seconds_left))} left`;
  return tile("Round", round, `of ${rounds}`, note, meter((round + (round_progress ?? 0)) / rounds));
}

function scoreTile(status, rounds) {
  const scores = [
    ["validation_accuracy", "Held-out accuracy", percent],
    ["validation_loss", "Held-out loss", number],
    ["accuracy", "Training accuracy", percent],
    ["loss", "Training loss", number],
  ];
  for (const [key, title, format] of scores) {
    const scored = rounds.filter((round) => round.metrics[key] != null);
    if (scored.length) {
      const note = `${format(scored[0].metrics[key])} in round ${scored[0].round}`;
      return tile(title, format(scored.at(-1).metrics[key]), "", note);
    }
  }
  return tile("Score", "–", "", status.round ? "The trainer reports none" : "No round yet");
}

function membersTile({ peers, min_peers, scheme, signaling_connected }) {
  const online = 1 + peers.filter((peer) => peer.connected || peer.state).length;
  const signaling = scheme === "local" || signaling_connected ? "" : "; no signaling server";
  return tile("Members online", online, `of ${peers.length + 1}`, `A round needs ${min_peers}${signaling}`);
}

function privacyTile({ privacy, aggregation, scheme }) {
  if (privacy) {
    const { epsilon, budget, delta, unit, not_covered } = privacy;
    const gaps = not_covered.length ? `. Not covered: ${not_covered.join(", ")}` : "";
    const spent = epsilon == null ? "∞" : number(epsilon);
    const note = `Per ${unit}, δ ${delta.toExponential()}${gaps}`;
    return tile("Privacy spent", `ε ${spent}`, budget ? `of ${number(budget)}` : "", note, budget && meter((epsilon ?? budget) / budget));
  }
  if (scheme === "local") return tile("Privacy", "Local", "", "Nothing leaves this site");
  if (aggregation === "secure") return tile("Privacy", "Masked", "", "Secure mean, without noise");
  return tile("Privacy", "None", "", `With ${aggregation}, others see updates`);
}

export const summary = (status, rounds) => [
  progressTile(status),
  scoreTile(status, rounds),
  membersTile(status),
  tile("Sent", size(status.bytes_sent), "", `${size(status.bytes_received)} received`),
  privacyTile(status),
];

function link({ connected, state, lane, route, round_trip_seconds }) {
  if (!connected) return state ? "indirect" : "–"; // as through a hub
  const delay = round_trip_seconds == null ? "" : ` ${duration(round_trip_seconds)}`;
  return html("span", { title: route ?? "" }, lane, html("small", { class: "wide-only" }, delay));
}

const memberRow = (member, lane) =>
  html(
    "tr",
    {},
    html(
      "td",
      {},
      html("b", {}, html("bdi", {}, member.name)),
      html("code", { class: "muted wide-only", title: member.fingerprint }, shortKey(member.fingerprint)),
      member.awaited && html("small", { class: "why" }, `Awaited: ${member.awaited}`),
      member.left_out && html("small", { class: "why" }, `Left out: ${member.left_out}`),
    ),
    html("td", {}, stateBadge(member.state ?? (member.connected ? "connected" : "offline"))),
    html("td", { class: "round" }, member.round ?? "–"),
    html("td", { class: "wide-only" }, html("code", {}, member.model_digest?.slice(0, 8) ?? "–")),
    html("td", {}, lane),
  );

export const members = (status) =>
  html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ["Site", "State", "Round", "Model", "Lane"].map((title) =>
      html("th", title === "Model" ? { class: "wide-only" } : {}, title)))),
    html(
      "tbody",
      {},
      memberRow(status, html("small", {}, "this node")),
      status.peers.toSorted((a, b) => a.name.localeCompare(b.name)).map((peer) => memberRow(peer, link(peer))),
    ),
  );

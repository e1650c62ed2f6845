// What slows it? The third answer, and the chart of where the time went.

import { heading, html, note, svg } from "./dom.js";
import { duration, listed, rate, roundSpan, share, whole } from "./format.js";
import { frame } from "./frame.js";
import { answer, gravest } from "./health.js";
import { WHOLE_ROUNDS } from "./history.js";
import { readable } from "./readout.js";

const QUESTION = "What slows it?";
const PHASES = { training: "accent", waiting: "amber", exchanging: "second", committing: "violet", syncing: "grey" };
const SMALL_IDLE_SHARE = 0.3;
const SLOW_SITE_FACTOR = 1.5; // a site is named if it was waited for this much longer than any other
const TALLEST_BAR = 3; // times the median round; a taller one is cut, or it would flatten the rest

const sum = (values) => values.reduce((total, value) => total + value, 0);
const total = ({ phases }) => sum(Object.values(phases));
const recent = (rounds) => rounds.slice(-WHOLE_ROUNDS).filter(total);
const shareOf = (rounds, phase) => sum(rounds.map(({ phases }) => phases[phase] ?? 0)) / sum(rounds.map(total));

function mostAwaited(rounds) {
  const seconds = new Map();
  for (const [name, waited] of rounds.flatMap(({ waited_for }) => Object.entries(waited_for))) {
    seconds.set(name, (seconds.get(name) ?? 0) + waited);
  }
  const [first, second] = [...seconds].sort((a, b) => b[1] - a[1]);
  return first && first[1] >= SLOW_SITE_FACTOR * (second?.[1] ?? 0) ? first : null;
}

// With overlap the trainer also works through the other phases, so it times its own waits.
// Those include a pause, which is in no phase.
function idleShare(rounds, { overlap }) {
  if (!overlap) return 1 - shareOf(rounds, "training");
  return sum(rounds.map((round) => Math.min(round.idle_seconds, total(round)))) / sum(rounds.map(total));
}

// The verdict, and a sentence that supports it.
function bottleneck({ status, rounds: all }) {
  const rounds = recent(all).filter(({ idle_seconds }) => !status.overlap || idle_seconds != null);
  if (!rounds.length || !status.trains) return null;
  const [waiting, exchanging] = [shareOf(rounds, "waiting"), shareOf(rounds, "exchanging")];
  const storing = shareOf(rounds, "committing") + shareOf(rounds, "syncing");
  const idle = idleShare(rounds, status);
  const facts = { idle, span: roundSpan(rounds) };
  if (idle < SMALL_IDLE_SHARE) return { ...facts, verdict: "Only the training" };
  if (waiting >= Math.max(exchanging, storing)) {
    const [name, seconds] = mostAwaited(rounds) ?? [];
    if (!name) return { ...facts, verdict: "Waiting for other sites" };
    return { ...facts, verdict: `Waiting for ${name}`, detail: `It waited about ${duration(seconds)} for that site.` };
  }
  const [slowest] = status.peers.filter((peer) => peer.link_rate).sort((a, b) => a.link_rate - b.link_rate);
  if (exchanging < storing) return { ...facts, verdict: "Committing and fetching rounds" };
  const detail = slowest && `The slowest link is to ${slowest.name}, at ${rate(slowest.link_rate)}.`;
  return { ...facts, verdict: "The exchange", detail };
}

function obstacle(status) {
  if (status.state === "paused") return "This site is paused";
  const warning = gravest(status);
  if (warning?.severity === "error" && warning.code !== "below_min_peers") return "See the warning";
  const isAway = ({ state }) => !state || ["paused", "error"].includes(state);
  const awaited = status.peers.filter((peer) => peer.awaited || (warning && isAway(peer)));
  if (awaited.length) return `Waiting for ${listed(awaited.map(({ name }) => name))}`;
  if (warning) return "See the warning";
  return status.state === "training" ? "This site's training" : "A long round";
}

export function pace(node) {
  const { status, outage } = node;
  const found = bottleneck(node);
  const idle = found && html("p", {}, "This site was idle for ", html("b", {}, share(found.idle)), ` of ${found.span}.`);
  const isHeld = status.stalled || gravest(status)?.severity === "error";
  if (isHeld && !outage && status.state !== "finished") return answer(QUESTION, "wait", obstacle(status), idle);
  const plainly = (verdict, text) => answer(QUESTION, "plain", verdict, html("p", {}, text));
  if (!status.trains) return plainly("Ask a site that trains", `This node only ${status.evaluator ? "scores the model" : "adds up the updates"}.`);
  // No trainer times its first round.
  if (!found && recent(node.rounds).length > 1) return plainly("Not known", "This site's trainer has not timed its waits.");
  if (!found) return plainly("Too early to say", "No round has been timed yet.");
  return answer(QUESTION, "plain", found.verdict, idle, note(found.detail));
}

export function timeChart({ rounds: all }, width) {
  const rounds = recent(all);
  if (!rounds.length) return null;
  const phases = Object.entries(PHASES).filter(([name]) => rounds.some((round) => round.phases[name]));
  const totals = rounds.map(total).sort((a, b) => a - b);
  const limit = TALLEST_BAR * totals[(totals.length - 1) >> 1];
  const first = rounds[0].round;
  const { chart, x, y, top } = frame({
    width, height: 140, format: duration,
    rounds: [first - 0.5, Math.max(rounds.at(-1).round, first + 7) + 0.5],
    values: [0, totals.findLast((seconds) => seconds <= limit)],
  });
  const cut = rounds.filter((round) => total(round) > top);
  for (const entry of rounds) {
    // A bar that is too tall keeps its proportions.
    const shrink = Math.min(top / total(entry), 1);
    let below = 0;
    for (const [name, tone] of phases) {
      const above = below + shrink * (entry.phases[name] ?? 0);
      const box = { x: x(entry.round - 0.36), y: y(above), width: x(0.72) - x(0), height: y(below) - y(above) };
      chart.append(svg("rect", { class: `mark ${tone}`, ...box }));
      below = above;
    }
  }
  chart.append(...cut.map(({ round }) => svg("text", { class: "cut", x: x(round), y: y(top) - 3, "text-anchor": "middle" }, "▲")));
  const longest = cut.toSorted((a, b) => total(b) - total(a))[0];
  const legend = (value) => phases.map(([name, tone]) => ({ name, tone, value: value(name) }));
  return [
    heading("Where the time went", "at this site"),
    readable("time", "Time in each phase, by round", chart, {
      x,
      rounds: rounds.map(({ round }) => round),
      resting: { title: roundSpan(rounds), entries: legend((name) => share(shareOf(rounds, name))) },
      entriesAt: (index) => legend((name) => duration(rounds[index].phases[name] ?? 0)),
    }),
    longest && note(`▲ marks a bar that was cut to fit. The longest, round ${whole(longest.round)}, took ${duration(total(longest))}.`),
  ];
}

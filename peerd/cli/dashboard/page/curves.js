// The curves of the loss and of one more score, with a gap wherever a round has no value.

import { heading, html, note, svg } from "./dom.js";
import { capital, whole } from "./format.js";
import { frame, upright } from "./frame.js";
import { readable } from "./readout.js";
import { formatOf, reading, scoreKeys, titleOf } from "./sources.js";

const HEIGHT = 190;

// Runs of [round, value] with no round missing between them.
function stretches(entries, key) {
  const runs = [];
  let before = null;
  for (const { round, reach, scores } of entries) {
    const hasValue = Number.isFinite(scores[key]);
    if (hasValue && (before == null || round - before > reach)) runs.push([]);
    if (hasValue) runs.at(-1).push([round, scores[key]]);
    before = hasValue ? round : null;
  }
  return runs;
}

function seriesOf({ status, sources, batches }, key) {
  const inFlight = batches
    .filter(({ round, metrics }) => round > status.round && Number.isFinite(metrics[key]))
    .map(({ round, progress, metrics }) => [round - 1 + progress, metrics[key]]);
  return [
    ...sources.map((source) => ({ ...source, runs: stretches(source.entries, key) })),
    { name: "This site, batches", tone: "grey", isBatches: true, runs: [inFlight] },
  ]
    .map((series) => ({ ...series, points: series.runs.flat() }))
    .filter(({ points }) => points.length);
}

function curves(node, id, key, width) {
  const series = key ? seriesOf(node, key) : [];
  if (!series.length) return null;
  const points = series.flatMap((one) => one.points);
  const [places, values] = [points.map(([round]) => round), points.map(([, value]) => value)];
  const first = Math.floor(Math.min(...places));
  const { chart, x, y } = frame({
    width, height: HEIGHT, format: formatOf(key), ceiling: ["accuracy", "auroc"].includes(key) ? 1 : Infinity,
    rounds: [first, Math.max(first + 1, node.status.round, Math.ceil(Math.max(...places)))],
    values: [Math.min(...values), Math.max(...values)],
  });
  const dot = ([round, value], kind, r) => svg("circle", { class: kind, cx: x(round), cy: y(value), r });
  for (const { tone, runs } of series.toReversed()) {
    for (const run of runs) {
      const line = run.map(([round, value]) => `${x(round).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
      chart.append(svg("polyline", { class: `curve ${tone}`, points: line }), dot(run.at(-1), `mark ${tone}`, 2.5));
    }
  }
  for (const { tone, points: own, bestRound } of series) {
    const best = own.find(([round]) => round === bestRound);
    if (!best) continue;
    const place = { x: x(bestRound), y: 11, "text-anchor": x(bestRound) > width / 2 ? "end" : "start" };
    chart.append(
      upright(chart, x(bestRound), "best-line"),
      dot(best, `best ${tone}`, 5),
      svg("text", { class: "best-label", ...place }, `best: round ${whole(bestRound)}`),
    );
  }
  const byRound = series.filter(({ isBatches }) => !isBatches);
  const rounds = [...new Set(byRound.flatMap((one) => one.points.map(([round]) => round)))].sort((a, b) => a - b);
  const newest = ({ name, tone, isBatches, points: own }) => {
    const [round, value] = own.at(-1);
    return { name, tone, value: `${reading(key, value)} in round ${whole(isBatches ? node.batches.at(-1).round : round)}` };
  };
  const title = capital(titleOf(key));
  return [
    heading(title, "by round"),
    readable(id, `${title} by round`, chart, {
      x, rounds,
      resting: { entries: series.map(newest) },
      entriesAt: (index) => byRound.map(({ name, tone, points: own }) => ({
        name, tone, value: reading(key, own.find(([round]) => round === rounds[index])?.[1]),
      })),
    }),
    node.rounds[0]?.reach > 1 && note("Earlier rounds are thinned. The best round is always drawn."),
  ];
}

export const lossChart = (node, width) =>
  curves(node, "loss", "loss", width) ?? [
    heading("Loss", "by round"),
    html("p", { class: "empty" }, node.status.round ? "This site reports no loss." : "Training has not begun."),
  ];

export function scoreChart(node, width) {
  const reported = [...node.sources.map(({ newest }) => newest.scores), node.batches.at(-1)?.metrics ?? {}];
  const keys = reported.flatMap(scoreKeys).filter((key) => key !== "loss");
  return curves(node, "score", keys.includes("accuracy") ? "accuracy" : keys[0], width);
}

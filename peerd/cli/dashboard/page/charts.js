// Curves, stacked bars and the confusion matrix, as SVG at the panel's own width.

import { empty, html, svg } from "./dom.js";
import { clip, duration, percent } from "./format.js";

const MARGIN = { top: 12, right: 12, bottom: 22, left: 48 };
export const MAX_POINTS = 600;
export const MAX_BARS = 40;
const MAX_CLASSES = 24;
const MAX_NAME_CHARACTERS = 12;
const CHARACTER_WIDTH = 6.4;
const PHASES = { training: "accent", waiting: "amber", exchanging: "second", committing: "violet", syncing: "grey" };

// Round values that span low to high in about `count` steps.
function ticks(low, high, count, smallestStep = 0) {
  const rough = Math.max((high - low || Math.abs(high) || 1) / count, smallestStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  const steps = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: steps + 1 }, (_, index) => (first + index) * step);
}

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);

function frame({ width, height, label, rounds: [first, last], values: [low, high], format }) {
  const levels = ticks(low, high, height / 40);
  const x = scale(first, last, MARGIN.left, width - MARGIN.right);
  const y = scale(levels[0], levels.at(-1), height - MARGIN.bottom, MARGIN.top);
  const rounds = ticks(first, last, width / 70, 1).filter((round) => round >= first && round <= last);
  const chart = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    levels.flatMap((level) => [
      svg("line", { class: "rule", x1: x(first), x2: x(last), y1: y(level), y2: y(level) }),
      svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, format(level)),
    ]),
    rounds.map((round) => svg("text", { x: x(round), y: height - 4, "text-anchor": "middle" }, round)),
  );
  // A strip that shows a round's numbers under the pointer.
  const probe = (round, lines) => {
    const [left, right] = [x(Math.max(round - 0.5, first)), x(Math.min(round + 0.5, last))];
    const box = { x: left, y: MARGIN.top, width: right - left, height: y(levels[0]) - MARGIN.top };
    return svg("rect", { class: "probe", ...box }, svg("title", {}, [`Round ${round}`, ...lines].join("\n")));
  };
  return { chart, x, y, probe };
}

const legend = (entries) =>
  html("p", { class: "legend" }, entries.map(({ tone, name, value }) =>
    html("span", { class: tone }, `${name} `, html("b", {}, value))));

function thinned(points) {
  const stride = Math.ceil(points.length / MAX_POINTS);
  return points.filter((_, index) => index % stride === 0 || index === points.length - 1);
}

// Each series is { name, tone, points: [[round, value], ...] }.
export function curves(allSeries, { width, label, format, otherwise }) {
  const series = allSeries
    .map((one) => ({ ...one, points: thinned(one.points.filter(([, value]) => Number.isFinite(value))) }))
    .filter((one) => one.points.length);
  if (!series.length) return empty(otherwise);
  const rounds = series.flatMap((one) => one.points.map(([round]) => round));
  const values = series.flatMap((one) => one.points.map(([, value]) => value));
  const first = Math.floor(Math.min(...rounds));
  const { chart, x, y, probe } = frame({
    width, label, format, height: 190,
    rounds: [first, Math.max(first + 1, Math.ceil(Math.max(...rounds)))],
    values: [Math.min(...values), Math.max(...values)],
  });
  const readings = new Map();
  for (const { name, tone, points } of series.toReversed()) {
    const [round, value] = points.at(-1);
    chart.append(
      svg("polyline", { class: `curve ${tone}`, points: points.map(([r, v]) => [x(r), y(v)]).join(" ") }),
      svg("circle", { class: `mark ${tone}`, cx: x(round), cy: y(value), r: 3 }),
    );
    for (const [r, v] of points.filter(([at]) => Number.isInteger(at))) {
      readings.set(r, [`${name}: ${format(v)}`, ...(readings.get(r) ?? [])]);
    }
  }
  readings.forEach((lines, round) => chart.append(probe(round, lines)));
  return [legend(series.map((one) => ({ ...one, value: format(one.points.at(-1)[1]) }))), chart];
}

export function phaseBars(allRounds, width) {
  const total = (round) => Object.values(round.phases).reduce((sum, seconds) => sum + seconds, 0);
  const rounds = allRounds.slice(-MAX_BARS).filter(total);
  if (!rounds.length) return empty("No round has been committed yet.");
  const phases = Object.entries(PHASES).filter(([name]) => rounds.some((round) => round.phases[name]));
  const first = rounds[0].round;
  const { chart, x, y, probe } = frame({
    width, height: 150, label: "Seconds in each phase, by round", format: duration,
    rounds: [first - 0.5, Math.max(rounds.at(-1).round, first + 7) + 0.5],
    values: [0, Math.max(...rounds.map(total))],
  });
  for (const { round, phases: seconds } of rounds) {
    let below = 0;
    for (const [name, tone] of phases) {
      const top = below + (seconds[name] ?? 0);
      const box = { x: x(round - 0.36), y: y(top), width: x(0.72) - x(0), height: y(below) - y(top) };
      chart.append(svg("rect", { class: `mark ${tone}`, ...box }));
      below = top;
    }
    chart.append(probe(round, phases.map(([name]) => `${name}: ${duration(seconds[name] ?? 0)}`)));
  }
  const sum = (pick) => rounds.reduce((seconds, round) => seconds + pick(round), 0);
  const share = (name) => `${Math.round((100 * sum((round) => round.phases[name] ?? 0)) / sum(total))}%`;
  return [legend(phases.map(([name, tone]) => ({ name, tone, value: share(name) }))), chart];
}

export function confusionMatrix(counts, names, width) {
  if (!counts?.length) return empty("Shown for classes, once this site has scored a round.");
  const totals = counts.map((row) => row.reduce((sum, count) => sum + count, 0));
  const mistakes = (index) => totals[index] - counts[index][index];
  const shown = [...counts.keys()]
    .sort((a, b) => mistakes(b) - mistakes(a))
    .slice(0, MAX_CLASSES)
    .sort((a, b) => a - b);
  const name = (index) => names[index] ?? String(index);
  const label = (index) => clip(name(index), MAX_NAME_CHARACTERS);
  const room = 10 + CHARACTER_WIDTH * Math.max(...shown.map((index) => label(index).length));
  const across = Math.min((width - room) / shown.length, 165);
  const down = Math.min(across, Math.max(330 / shown.length, 14));
  const left = room + (width - room - across * shown.length) / 2;
  const bottom = down * shown.length;
  const slanted = across < room;
  const height = bottom + (slanted ? 0.72 * room + 12 : 22);
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Confusion matrix" });
  shown.forEach((truth, row) => {
    const foot = `translate(${left + (row + 0.5) * across} ${bottom + 14})${slanted ? " rotate(-45)" : ""}`;
    chart.append(
      svg("text", { x: left - 8, y: (row + 0.5) * down + 4, "text-anchor": "end" }, label(truth)),
      svg("text", { transform: foot, "text-anchor": slanted ? "end" : "middle" }, label(truth)),
    );
    shown.forEach((guess, column) => {
      const count = counts[truth][guess];
      const share = count / (totals[truth] || 1);
      const [x, y] = [left + column * across, row * down];
      const tone = count === 0 ? "grey" : truth === guess ? "accent" : "bad";
      const box = { x: x + 1, y: y + 1, width: across - 2, height: down - 2, rx: 3 };
      chart.append(svg(
        "rect",
        { class: `mark ${tone}`, opacity: 0.12 + 0.88 * share, ...box },
        svg("title", {}, `${name(truth)} taken for ${name(guess)}: ${count} (${percent(share)})`),
      ));
      if (count && String(count).length * CHARACTER_WIDTH < across - 2) {
        const place = { x: x + across / 2, y: y + down / 2 + 4, "text-anchor": "middle" };
        chart.append(svg("text", { class: share > 0.6 ? "count strong" : "count", ...place }, count));
      }
    });
  });
  const cut = shown.length < counts.length ? ` These ${shown.length} of ${counts.length} have the most mistakes.` : "";
  return [chart, html("small", {}, `Rows are true classes; columns are predictions.${cut}`)];
}

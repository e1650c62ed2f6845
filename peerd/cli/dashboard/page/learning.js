// Is it learning? The second answer, and the table of scores.

import { heading, html, note, row, table } from "./dom.js";
import { capital, whole } from "./format.js";
import { answer } from "./health.js";
import { isJudgedHereAlone, isStale, reading, scoreKeys, titleOf } from "./sources.js";

const QUESTION = "Is it learning?";
const CLEAR_CHANGE = 0.02; // of the loss; a smaller one counts as none
// The loss may stay above its best for this long before that counts as a trend.
const PATIENT_ROUNDS = 3, PATIENT_SHARE = 0.1;
const STEEP_RISE = 0.25; // for which only the rounds count, not the share

const change = (from, to) => (to.scores.loss - from.scores.loss) / (Math.abs(from.scores.loss) || 1);

const hasLoss = ({ scores }) => Number.isFinite(scores.loss);
const lowest = (scored) => scored.filter(hasLoss).toSorted((a, b) => a.scores.loss - b.scores.loss)[0];

function trend({ scored, newest, best: named, isHeldOut }, status) {
  const [first] = scored;
  const isFinished = status.state === "finished";
  // While the pooled scores lag, this site's own stand in, and no best round is named for them.
  const best = named ?? (isHeldOut && status.model !== "linear" ? lowest(scored) : null);
  const since = `${isJudgedHereAlone(status) || (status.study && !named) ? "here " : ""}since round`;
  if (hasLoss(first) && !hasLoss(newest)) return ["wait", "No loss in the newest round"];
  if (newest === first || Number.isNaN(change(first, newest))) return ["plain", isFinished ? "No trend to judge" : "Too early to say"];
  if (best && best !== newest) {
    const isWorse = change(best, newest) > CLEAR_CHANGE;
    const share = change(best, newest) > STEEP_RISE ? 0 : PATIENT_SHARE;
    const isSettled = newest.round - best.round >= Math.max(PATIENT_ROUNDS, share * newest.round);
    if (isWorse && (isSettled || isFinished)) return ["wait", `Worse ${since} ${whole(best.round)}`];
    if (isSettled) return ["plain", `Level ${since} ${whole(best.round)}`];
  }
  const overall = change(first, newest);
  if (overall < -CLEAR_CHANGE) return ["good", isFinished ? "Yes, the loss fell" : "Yes, the loss is falling"];
  return overall > CLEAR_CHANGE ? ["wait", "No, the loss has risen"] : ["plain", "The loss is level"];
}

function headline({ scores }) {
  const keys = scoreKeys(scores);
  const shown = ["accuracy", "loss"].filter((key) => keys.includes(key));
  return (shown.length ? shown : keys.slice(0, 1)).map((key, index) => [
    index ? ", " : "", `${titleOf(key)} `, html("b", {}, reading(key, scores[key])),
  ]);
}

export function learning({ status, sources }) {
  const source = sources.find(({ newest, isHeldOut }) => isHeldOut && !isStale(newest, status)) ?? sources[0];
  if (!source) {
    const why = status.round ? "This site has reported none." : "No round has been trained yet.";
    return answer(QUESTION, "plain", "No score yet", html("p", {}, why));
  }
  const { newest, best } = source;
  const whose = `On ${source.whose(newest)}.`;
  if (isStale(newest, status)) {
    return answer(
      QUESTION, "wait", "No current score",
      html("p", {}, `As of round ${whole(newest.round)}: `, headline(newest)),
      note(`${whose} The shared model has moved on to round ${whole(status.round)}.`),
    );
  }
  return answer(
    QUESTION, ...trend(source, status),
    html("p", {}, `Round ${whole(newest.round)}${best === newest ? ", the best" : ""}: `, headline(newest)),
    best && best !== newest && html("p", {}, `Best, round ${whole(best.round)}: `, headline(best)),
    note(whose, isJudgedHereAlone(status) && " Other sites may see another trend."),
  );
}

export function scoreTable({ status, sources }) {
  const heldOut = sources.filter(({ isHeldOut }) => isHeldOut);
  if (!heldOut.length) return null;
  const keys = [...new Set(heldOut.flatMap(({ newest }) => scoreKeys(newest.scores)))];
  const bestRound = heldOut.find(({ best }) => best)?.bestRound;
  const rows = heldOut.flatMap(({ name, scored, newest }) =>
    scored.filter((entry) => entry === newest || entry.round === bestRound).map(({ round, scores }) =>
      row(name.split(",")[0], [
        `${whole(round)}${round === bestRound ? " (best)" : ""}`,
        ...keys.map((key) => reading(key, scores[key])),
      ])));
  const sites = status.study?.scored_round == null ? [] : status.study.sites;
  return [
    heading("Scores", "of the shared model on held-out samples"),
    table("Scores", ["Data", "Round", ...keys.map((key) => capital(titleOf(key)))], rows, "numbers"),
    note(
      sites.length > 0 && `Pooled over ${sites.join(", ")}. `,
      bestRound != null && "The best round has the lowest loss on these very samples, which flatters its scores.",
    ),
  ];
}

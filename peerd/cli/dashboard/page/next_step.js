// What do I do next? The fourth answer.

import { html, note, prose } from "./dom.js";
import { listed, whole } from "./format.js";
import { answer, gravest, pausedSites } from "./health.js";
import { isJudgedHereAlone } from "./sources.js";

const QUESTION = "What do I do next?";

// Why the best round may not be the best, if there is a reason.
function doubt(best, status) {
  if (best == null || best === status.round) return null;
  if (isJudgedHereAlone(status)) return "on this site's samples only";
  const scored = status.study?.scored_round;
  return scored != null && scored < status.round ? `only up to round ${whole(scored)}, where the pooled scores end` : null;
}

function useTheModel({ status }, command) {
  const isFit = status.model === "linear";
  const best = isFit ? null : status.best_round;
  const option = best == null ? "" : " --model best";
  const limit = doubt(best, status);
  return answer(
    QUESTION, "accent", best == null || limit ? "Use the model" : `Use round ${whole(best)}, the best`,
    command(`export model${option}`),
    status.model !== "external" && command(`evaluate --data PATH${option}`),
    command("report"),
    status.owner && command("task publish NEXT.toml"),
    limit && note(prose(
      `Round ${whole(best)} is the best ${limit}. Without \`--model best\` you get the last round.`,
    )),
  );
}

export function nextStep(node) {
  const { status, outage } = node;
  const command = (words) => html("code", { class: "command" }, `${node.command.prefix}peerd ${words}`);
  const where = node.command.option && note("For this node, add ", html("code", {}, node.command.option), ".");
  const say = (tone, verdict, text, ...more) => answer(QUESTION, tone, verdict, html("p", {}, prose(text)), ...more);
  if (outage) return say("bad", "Reach the node", outage);
  if (status.state === "finished") return [useTheModel(node, command), where];
  if (status.state === "paused") return say("wait", "Resume this site", "It trains nothing until you run:", command("resume"), where);
  const warning = gravest(status);
  if (warning) return say(warning.severity === "error" ? "bad" : "wait", "Act on the warning", warning.remedy);
  if (status.stalled) return say("wait", "Find the delay", "The table of sites says who is awaited. To check the network:", command("doctor"), where);
  const paused = pausedSites(status);
  if (paused.length) return say("plain", "Nothing here", `Rounds go on without ${listed(paused)} until \`peerd resume\` is run there.`);
  return say("plain", "Nothing", "Rounds go on by themselves, also when this page is closed.");
}

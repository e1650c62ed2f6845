// The table of sites, with this node's link to each.

import { heading, html, note, row, table } from "./dom.js";
import { duration, moment, rate, shortKey, size, whole } from "./format.js";
import { badge } from "./health.js";

const STATES = {
  training: ["good", "training"],
  waiting_for_peers: ["good", "ready"],
  aggregating: ["good", "exchanging"],
  syncing: ["good", "fetching"],
  finished: ["accent", "finished"],
  error: ["bad", "error"],
  offline: ["bad", "offline"],
  unknown: ["muted", "unknown"],
};

function link({ connected, state, lane, route, round_trip_seconds }) {
  if (!connected) return state ? "indirect" : "–"; // as through a hub
  const delay = round_trip_seconds != null && html("small", {}, ` ${duration(round_trip_seconds)}`);
  return [lane, delay, html("small", { class: "below" }, route)];
}

const site = (member, state, lane, bytesASecond, why = []) =>
  row(
    [
      html("bdi", {}, member.name),
      html("small", { class: "below" }, html("code", {}, shortKey(member.fingerprint))),
    ],
    [
      [badge(...(STATES[state] ?? ["wait", state])), html("small", { class: "below" }, why)],
      [member.round == null ? "–" : whole(member.round), html("small", { class: "below" }, html("code", {}, member.model_digest?.slice(0, 6)))],
      lane,
      bytesASecond ? rate(bytesASecond) : "–",
    ],
  );

function peerRow(peer, outage) {
  if (outage) return site(peer, "unknown", "–");
  const why = [
    peer.awaited && ` awaited: ${peer.awaited}`,
    peer.left_out && ` left out ${peer.left_out}`,
    peer.contributed === false && " in no round",
  ];
  return site(peer, peer.state ?? (peer.connected ? "connected" : "offline"), link(peer), peer.link_rate, why);
}

export function members({ status, outage }) {
  const rows = [
    site(status, outage ? "offline" : status.state, "this site", status.rate),
    status.peers.map((peer) => peerRow(peer, outage)),
  ];
  const isMeasured = status.peers.some((peer) => peer.link_rate);
  return [
    heading("Sites", "as this node sees them"),
    table("Sites", ["Site", "State", "Round, model", "Link", "Rate"], rows, "sites"),
    status.scheme !== "local" && note(
      `Sent ${size(status.bytes_sent)} and received ${size(status.bytes_received)} since ${moment(status.bytes_since)};`,
      " the counts restart with the daemon. ",
      isMeasured ? "A rate is the least that the last long exchanges proved, in this task or an earlier one." : "Rates show once an exchange is long enough to measure.",
    ),
  ];
}

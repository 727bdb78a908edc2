// Numbers, times and states as people read them.

import { html } from "./dom.js";

export const WIND_UNITS = { "m/s": 1, "km/h": 3.6, knots: 3600 / 1852, mph: 1 / 0.44704 };

export const windUnit = () => (localStorage.wind in WIND_UNITS ? localStorage.wind : "m/s");

/** The name of the unit to show, and the factor that converts to it. */
export function shownUnit(unit) {
  if (unit === "m/s") return [windUnit(), WIND_UNITS[windUnit()]];
  return unit === "ratio" ? ["%", 100] : [unit ?? "", 1];
}

const DECIMALS = { "m/s": 1, V: 1, Hz: 3, dB: 1, "°": 0, ratio: 1 };

export function quantity(value, unit) {
  if (value == null) return "–";
  const [name, factor] = shownUnit(unit);
  const size = value * factor;
  const digits = unit in DECIMALS && Math.abs(size) < 1e7 ? size.toFixed(DECIMALS[unit]) : null;
  if (digits && value < 0 && !+digits) return quantity(0, unit); // Not "-0".
  const space = ["", "°", "%"].includes(name) ? "" : " ";
  return `${digits ?? +size.toPrecision(4)}${space}${name}`;
}

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds == null) return "–";
  const [size, name] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${name}`;
}

export function clock(t) {
  if (t == null) return "–";
  const date = new Date(1000 * t);
  const time = date.toLocaleTimeString("en-GB");
  const today = date.toDateString() === new Date().toDateString();
  return today ? time : `${date.toLocaleDateString("sv")} ${time}`;
}

const KINDS = {
  raised: "bad",
  ok: "good",
  cleared: "good",
  connected: "good",
  "warming up": "plain",
};
const MARKS = { bad: "▲", unknown: "?", good: "✓", plain: "…" };

/** Any state that is not known to be fine is shown as unknown. */
export const kindOf = (state) => KINDS[state] ?? "unknown";

/** A state with a mark of its own, so that it reads without colour. */
export function badge(state) {
  const mark = html("span", { "aria-hidden": "true" }, MARKS[kindOf(state)]);
  return html("span", { class: `badge ${kindOf(state)}` }, mark, state);
}

export const addressOf = ({ stage, stream }) => `?${new URLSearchParams({ stage, stream })}`;

/** Such as "upper above 40.0 knots". */
export const rule = (alarm) =>
  alarm.field ? `${alarm.field} ${alarm.side} ${quantity(alarm.level, alarm.unit)}` : "a group";

// Numbers, times and states as people read them.

import { html } from "./dom.js";

export const WIND_UNITS = { "m/s": 1, "km/h": 3.6, knots: 3600 / 1852, mph: 1 / 0.44704 };

let wind = "m/s";

export const windUnit = () => wind;

/** Take the reader's choice, or else the stored one. Storage may be blocked. */
export function chooseWindUnit(name) {
  wind = name ?? wind;
  try {
    if (name) localStorage.wind = name;
    else if (Object.hasOwn(WIND_UNITS, localStorage.wind)) wind = localStorage.wind;
  } catch {}
}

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

/** A label that is a speed, such as that of a level, in the reader's unit. */
export function inShownUnit(label) {
  const [, size, name] = /^([\d.]+) ?(\S+)$/.exec(label) ?? [];
  const factor = WIND_UNITS[/^k(n|ts?|not)$/.test(name) ? "knots" : name];
  return factor ? quantity(size / factor, "m/s") : label;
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

/** The length of an alarm, to two units. */
export function lasting(seconds) {
  const s = Math.max(Math.round(seconds), 0);
  const minutes = Math.floor(s / 60);
  if (s < 60) return `${s} s`;
  return s < 3600 ? `${minutes} min ${s % 60} s` : `${Math.floor(s / 3600)} h ${minutes % 60} min`;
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
  awaiting: "plain",
};
const MARKS = { bad: "▲", unknown: "?", good: "✓", plain: "…" };

/** Any state that is not known to be fine is shown as unknown. */
export const kindOf = (state) => KINDS[state] ?? "unknown";

/** Whether a stream's last value no longer tells of the present. */
export const isOld = (state) => ["late", "silent", "old data", "no results"].includes(state);

/** A state with a mark of its own, so that it reads without colour. */
export function badge(state) {
  const mark = html("span", { "aria-hidden": "true" }, MARKS[kindOf(state)]);
  return html("span", { class: `badge ${kindOf(state)}` }, mark, state);
}

export const addressOf = ({ stage, stream }) => `?${new URLSearchParams({ stage, stream })}`;

/** Such as "upper above 40.0 knots". */
export const rule = (alarm) =>
  alarm.field ? `${alarm.field} ${alarm.side} ${quantity(alarm.level, alarm.unit)}` : "a group";

// A graph of lines that have a lowest and a highest value at each x, drawn as SVG.

import { html, svg, update } from "./dom.js";
import { clock, quantity, shownUnit } from "./format.js";

const HEIGHT = 230;
const MARGIN = { left: 54, right: 12, top: 10, bottom: 24 };
const TIME_STEPS = [1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400];
const ANGLE_STEPS = [5, 10, 15, 30, 45, 90, 180];
const LEAST_RANGE = { Hz: 0.02, dB: 6, V: 2, ratio: 0.01, "m/s": 1, "°": 10 };

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function multiples(step, low, high, offset = 0) {
  const first = Math.ceil((low + offset) / step);
  const length = Math.min(Math.floor((high + offset) / step) - first + 1, 50);
  return Array.from({ length }, (_, k) => (first + k) * step - offset);
}

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value != null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : [0, 1];
}

/** The indices of the points, in runs with no unknown value inside. A gap has one. */
function runs(line) {
  const found = [];
  line.high.forEach((value, i) => {
    if (value == null) return;
    if (line.high[i - 1] != null) found.at(-1).push(i);
    else found.push([i]);
  });
  return found;
}

/** Such as "117.0 to 234.7 V". */
function between(low, high, unit) {
  const [from, to] = [quantity(low, unit), quantity(high, unit)];
  return from === to ? to : `${from.replace(/ .*|%|°/, "")} to ${to}`;
}

const isAngular = (graph) => /degree|°/i.test(graph.xLabel ?? "");

/** The angles that a curve marks, and that of its highest point. */
function angles(graph) {
  if (!isAngular(graph)) return [];
  const [{ high }] = graph.lines;
  const top = ["Highest at", graph.x[high.indexOf(extent(high)[1])]];
  return [...graph.marks, top].map(([name, angle]) =>
    html("span", {}, name, html("b", {}, quantity(angle, "°"))),
  );
}

function timeTicks(low, high, most) {
  const least = (high - low) / most;
  const step = TIME_STEPS.find((each) => each >= least) ?? 86400 * Math.ceil(least / 86400);
  const offset = -60 * new Date(1000 * high).getTimezoneOffset();
  return multiples(step, low, high, offset).map((t) => {
    const date = new Date(1000 * t);
    if ((t + offset) % 86400 === 0) {
      return [t, date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })];
    }
    return [t, date.toLocaleTimeString("en-GB").slice(0, step < 60 ? 8 : 5)];
  });
}

const isBound = (line) => line.style === "lower" || line.style === "upper";

export class Chart {
  #drawing = svg("svg", { height: HEIGHT, "aria-hidden": "true" });
  #caption = html("figcaption");
  #legend = html("p", { class: "legend" });
  #cursor = null; // The x that the reader points at; otherwise the legend has the newest values.

  constructor() {
    const events = {
      pointermove: (event) => this.#point(this.xAt?.(event.offsetX)),
      pointerleave: () => this.#point(null),
    };
    for (const [name, handler] of Object.entries(events))
      this.#drawing.addEventListener(name, handler);
    const keys = { tabindex: 0, keydown: (event) => this.#step(event), blur: events.pointerleave };
    this.element = html("figure", keys, this.#caption, this.#drawing, this.#legend);
  }

  /** `graph` has a title, unit, x, lines and limits, and an xLabel unless x is time. */
  show(graph) {
    this.graph = graph;
    const [unit] = shownUnit(graph.unit);
    update(this.#caption, graph.title, unit && html("small", {}, unit));
    update(this.#drawing, graph.x.length ? this.#draw(graph) : []);
    update(this.#legend, this.#readings(graph));
  }

  #point(x) {
    this.#cursor = x ?? null;
    this.show(this.graph);
  }

  #step(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    const { x } = this.graph;
    const index = this.#nearest(this.#cursor ?? Infinity) + move * Math.ceil(x.length / 100);
    this.#point(x[Math.min(Math.max(index, 0), x.length - 1)]);
  }

  #nearest(at) {
    const { x } = this.graph;
    const after = x.findIndex((each) => each >= at);
    if (after < 0) return x.length - 1;
    return after && at - x[after - 1] < x[after] - at ? after - 1 : after;
  }

  #colour(line) {
    const plain = this.graph.lines.filter((each) => !isBound(each));
    // A bound has the colour of the forecast that it belongs to.
    return `colour-${(isBound(line) ? plain.length - 1 : plain.indexOf(line)) % 4}`;
  }

  #readings({ lines, unit, x, xLabel }) {
    const pointed = this.#cursor != null;
    const entries = lines.map((line) => {
      const at = pointed ? this.#cursor - line.ahead : Infinity;
      const index = this.#nearest(at);
      const beyond = pointed && line.ahead < this.graph.lead && at > x.at(-1);
      const stroke = svg("path", {
        d: "M1 5H25",
        class: `line ${line.style} ${this.#colour(line)}`,
      });
      const [low, high] = beyond ? [] : [line.low[index], line.high[index]];
      const value = pointed ? between(low, high, unit) : quantity(line.newest, unit);
      const text = (pointed || !xLabel) && html("b", {}, value);
      return html("span", {}, svg("svg", { width: 26, height: 10 }, stroke), line.label, text);
    });
    const where = xLabel ? `${xLabel} ${x[this.#nearest(this.#cursor)]}` : clock(this.#cursor);
    return [
      ...entries,
      ...angles(this.graph),
      (pointed || xLabel) && html("span", { class: "at" }, pointed ? where : xLabel),
    ];
  }

  #draw(graph) {
    const { x, lines, limits, unit, xLabel } = graph;
    const width = this.#drawing.clientWidth;
    const [left, right] = [MARGIN.left, width - MARGIN.right];
    const [top, bottom] = [MARGIN.top, HEIGHT - MARGIN.bottom];
    const [, factor] = shownUnit(unit);

    const [start, end] = graph.range ?? [x[0], Math.max(x.at(-1), x[0] + 1)];
    const values = lines.flatMap((line) => [...line.low, ...line.high]);
    const floor = unit === "m/s" || unit === "ratio" ? [0] : [];
    let [low, high] = extent([...values, ...floor, ...limits.map((limit) => limit.level)]);
    const size = Math.max(
      high - low,
      LEAST_RANGE[unit] ?? (high > low ? 1e-3 * Math.abs(high) : Math.abs(high) || 1),
    );
    const room = (1.12 * size - (high - low)) / 2;
    [low, high] = [floor.length && low === 0 ? 0 : low - room, high + room];

    const px = (value) => (left + ((value - start) / (end - start)) * (right - left)).toFixed(1);
    const py = (value) => (bottom - ((value - low) / (high - low)) * (bottom - top)).toFixed(1);
    this.xAt = (pixel) => start + (Math.max(pixel - left, 0) / (right - left)) * (end - start);
    const across = (value, kind) =>
      svg("path", { d: `M${left} ${py(value)}H${right}`, class: kind });
    const upright = (value, kind) =>
      svg("path", { d: `M${px(value)} ${top}V${bottom}`, class: kind });
    const label = (text, x, y, anchor, kind) =>
      svg("text", { x, y, "text-anchor": anchor, class: kind }, text);

    const parts = [];
    for (const tick of multiples(
      roundStep((factor * (high - low)) / 5),
      factor * low,
      factor * high,
    )) {
      const plain = String(+tick.toPrecision(7));
      const text = plain.length > 7 ? tick.toExponential(1) : plain;
      parts.push(
        across(tick / factor, "grid"),
        label(text, left - 6, +py(tick / factor) + 4, "end"),
      );
    }
    const most = Math.max((right - left) / 85, 2);
    const least = (end - start) / (2 * most);
    const step = isAngular(graph)
      ? ANGLE_STEPS.find((each) => each >= least)
      : Math.max(roundStep(2 * least), 1);
    const ticks = xLabel
      ? multiples(step, start, end).map((each) => [each, String(each)])
      : timeTicks(start, end, most);
    for (const [tick, text] of ticks) {
      const fits = +px(tick) + 3.5 * text.length < width;
      parts.push(upright(tick, "grid"), fits && label(text, px(tick), HEIGHT - 6, "middle"));
    }

    for (const line of [...lines].sort((a, b) => isBound(b) - isBound(a))) {
      const point = (i, value) => `${px(x[i] + line.ahead)} ${py(value)}`;
      const pieces = runs(line);
      const outline = (run, base) => {
        const back = run.toReversed().map((i) => point(i, base?.low[i] ?? line.high[i]));
        return `M${[...run.map((i) => point(i, line.high[i])), ...back].join("L")}Z`;
      };
      if (line.style === "upper") {
        const base =
          lines.find((each) => each.style === "lower") ?? lines.findLast((e) => !isBound(e));
        const d = pieces.map((run) => outline(run, base)).join("");
        parts.push(svg("path", { d, class: `band ${this.#colour(line)}` }));
      }
      const one = (i) => point(i, (line.style === "lower" ? line.low : line.high)[i]);
      const dots = (i) => `M${point(i, line.low[i])}h0M${point(i, line.high[i])}h0`;
      const shape = (run) =>
        ({ solid: () => outline(run, line), dots: () => run.map(dots).join("") })[line.style]?.() ??
        `M${run.map(one).join("L")}h0`;
      const d = pieces.map(shape).join("");
      parts.push(svg("path", { d, class: `line ${line.style} ${this.#colour(line)}` }));
      const last = pieces.at(-1)?.at(-1);
      if (
        line.style === "solid" &&
        last != null &&
        lines.filter((e) => e.style === "solid").length > 1
      ) {
        // Solid lines differ only in colour, so each is named at a place of its own.
        const run = pieces.flat();
        const i = run[Math.floor((run.length * (lines.indexOf(line) + 1)) / (lines.length + 2))];
        parts.push(
          label(line.label, px(x[i]), py(line.high[i]) - 5, "middle", `name ${this.#colour(line)}`),
        );
      }
    }

    let above = -Infinity;
    for (const limit of limits.toSorted((a, b) => b.level - a.level)) {
      above = Math.max(py(limit.level) - 4, above + 13, top + 2);
      const text = `${limit.alarm}: ${limit.side} ${quantity(limit.level, unit)}`;
      parts.push(
        across(limit.level, "limit"),
        label(text, left + 6, above, "start", "name limit-name"),
      );
    }
    for (const [, place] of graph.marks ?? []) parts.push(upright(place, "now"));
    if (graph.lead) parts.push(upright(x.at(-1), "now"));
    if (this.#cursor != null) parts.push(upright(Math.min(this.#cursor, end), "now"));
    return parts;
  }
}

/** The shape of a few values, with no axes. */
export function sparkline(values = [], unit) {
  const [low, high] = extent(values);
  const size = Math.max(high - low, LEAST_RANGE[unit] ?? 1e-9);
  const y = (value) => (12 - (20 * (value - (low + high) / 2)) / size).toFixed(1);
  const step = (value, i) =>
    value == null ? "" : `${values[i - 1] == null ? "M" : "L"}${4 * i} ${y(value)}h0`;
  const line = svg("path", { d: values.map(step).join(""), class: "line colour-0" });
  const frame = { viewBox: "-1 0 120 24", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", { class: "sparkline", ...frame }, line);
}

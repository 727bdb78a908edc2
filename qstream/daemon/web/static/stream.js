// One stage on one stream: the graphs that its task declares, its alarms, events and samples.

import { Chart } from "./chart.js";
import { choose, chosen, html, table, update } from "./dom.js";
import { badge, clock, count, duration, inShownUnit, isOld, lasting, quantity } from "./format.js";
import { alarmTable, troubles } from "./overview.js";

const SPANS = { "5 min": 300, "1 h": 3600, "24 h": 86400, All: 1e9 };
const CAUSES = {
  missing: "no usable value",
  spike: "an outlier",
  stuck: "the reading did not change",
  repeat: "it had come before",
  late: "it came after later ones",
  misaligned: "it fitted no round of the ring",
  field: "the task's field was absent",
  shape: "the wrong shape",
  rate: "an unknown or unusable rate",
  size: "over a limit",
  error: "the task failed",
};

/** A gauge's name ends in its unit, as Prometheus has it. */
const GAUGE_UNITS = {
  _meters_per_second: "m/s",
  _hertz_per_second: "Hz/s",
  _hertz: "Hz",
  _volts: "V",
  _degrees: "°",
  _seconds: "s",
};

function overTime(panel, silence) {
  const lead = Math.max(...panel.lines.map((line) => line.ahead));
  // The axis goes on while nothing arrives, so that silence shows as empty space.
  const end = Math.max(panel.t.at(-1) + Math.max(lead, silence), panel.t[0] + 10);
  const lines = panel.lines.map((line) => ({ ...line, label: inShownUnit(line.label) }));
  return { ...panel, lines, x: panel.t, lead, range: [panel.t[0], end] };
}

function atPresent({ title, unit, x, x_label, lines, marks }) {
  const line = ([label, y], k) => ({
    label,
    style: k ? "dashed" : "solid",
    ahead: 0,
    low: y,
    high: y,
  });
  const drawn = Object.entries(lines).map(line);
  return { title, unit, x, xLabel: x_label, limits: [], marks, lines: drawn };
}

export class StreamView {
  #charts = [];
  #title = html("div");
  #graphs = html("div", { class: "graphs" });
  #alarms = html("section", { id: "alarms" });
  #details = html("div", { class: "details" });

  constructor(main, stage, stream, refresh) {
    this.query = new URLSearchParams({ stage, stream });
    this.name = stream;
    this.main = main;
    const click = (span) => () => (choose("span", `${span}s`), refresh());
    this.buttons = Object.entries(SPANS).map(([name, span]) =>
      html("button", { click: click(span) }, name),
    );
    const spans = html(
      "div",
      { class: "spans", role: "group", "aria-label": "Time shown" },
      this.buttons,
    );
    main.append(
      html("div", { class: "bar" }, this.#title, spans),
      this.#alarms,
      this.#graphs,
      this.#details,
    );
  }

  get paths() {
    return [`api/stream?${this.query}&${new URLSearchParams({ span: chosen("span") ?? "0s" })}`];
  }

  /** Draws the answer to `paths`, and gives the verdict. */
  show(daemon) {
    const { stream } = daemon;
    const about = stream
      ? `Stage ${stream.stage}${stream.task === stream.stage ? "" : ` (${stream.task})`}. ` +
        (stream.age == null ? "" : `Last sample ${duration(stream.age)} ago.`)
      : `Stage ${this.query.get("stage")}.`;
    const old = isOld(stream?.state);
    const value =
      stream?.label &&
      html(
        "span",
        { class: "value" },
        html("small", {}, `${stream.label} `),
        html("b", {}, quantity(stream.value, stream.unit)),
        old && html("small", {}, ` ${duration(stream.age)} old`),
      );
    const state = stream && stream.state !== "ok" && [badge(stream.state), " "];
    this.main.classList.toggle("old", old);
    update(this.#title, html("h1", {}, this.name, value), html("p", { class: "note" }, state, about));
    this.#alarms.hidden = !stream?.alarms.length;
    this.#graphs.hidden = this.#details.hidden = !stream;
    if (!stream) return [["unknown", "This daemon has no samples of this stream yet"]];

    for (const button of this.buttons)
      button.ariaPressed = SPANS[button.textContent] === (stream.span ?? SPANS.All);
    update(this.#alarms, alarmTable(stream.alarms, { withStream: false }));
    const silence = stream.state === "ok" ? 0 : Math.min(stream.age ?? 0, stream.span ?? Infinity);
    const [first, ...rest] = stream.panels.map((panel) => overTime(panel, silence));
    const graphs = [first, ...stream.curves.map(atPresent), ...rest].filter(Boolean);
    while (this.#charts.length > graphs.length) this.#charts.pop().element.remove();
    while (this.#charts.length < graphs.length) {
      this.#charts.push(new Chart());
      this.#graphs.append(this.#charts.at(-1).element);
    }
    graphs.forEach((graph, k) => this.#charts[k].show(graph));
    update(this.#details, events(stream, daemon.time), samples(stream), gauges(stream));

    const found = troubles(daemon, [stream], stream.alarms);
    if (stream.lacks) found.push(["unknown", `The past can't be shown: ${stream.lacks}`]);
    return found.length
      ? found
      : [["good", stream.alarms.length ? "This stream is live, and its alarms are cleared" : "This stream is live"]];
  }
}

const section = (title, ...parts) => html("section", {}, html("h2", {}, title), parts);

function events(stream, now) {
  const rows = stream.events.toReversed().map((event) => {
    if (event.alarm == null)
      return [clock(event.t), event.kind ?? "event", event.detail];
    const alarm = stream.alarms.find((each) => each.alarm === event.alarm);
    const goesOn = event.is_last && alarm?.state === event.state;
    const seconds = event.seconds ?? (goesOn && event.t <= now ? now - event.t : null);
    const length = seconds != null && `for ${lasting(seconds)}${goesOn ? " so far" : ""}`;
    const peak = event.peak != null && `peak ${quantity(event.peak, event.peak_unit)}`;
    const detail = [event.reason, length, peak].filter(Boolean).join(", ");
    return [clock(event.t), badge(event.state), `${event.alarm}: ${detail}`];
  });
  const none = html("p", { class: "note" }, "None yet.");
  const list = html("div", { class: "history" }, table(["Time", "What", "Detail"], rows));
  return section("Alarm history and events", rows.length ? list : none);
}

function samples({ samples: { received, used, queued, lost }, dropped, last_refusal }) {
  const drops = Object.entries(dropped).map(([reason, number]) => [
    html("span", {}, `Dropped: ${reason}`, html("small", {}, CAUSES[reason] ?? "")),
    number,
  ]);
  const rows = [
    ["Received", received],
    ["Used", used],
    ["Waiting", queued],
    ...drops,
    ["Never arrived", lost],
  ];
  const refusal = last_refusal && html("p", { class: "note" }, `Last refusal: ${last_refusal}`);
  return section(
    "Samples",
    table(
      ["What", "Count"],
      rows.map(([what, n]) => [what, count(n)]),
    ),
    refusal,
  );
}

function gauges(stream) {
  const rows = stream.gauges
    .filter(({ node }) => !node)
    .map(({ name, value, node, labels }) => {
      const [ending, unit] = Object.entries(GAUGE_UNITS).find(([e]) => name.endsWith(e)) ?? [""];
      const detail = Object.entries({ ...labels, ...(node === 0 && { node }) }).map(([key, text]) =>
        key === "level" && name.startsWith("forecast_")
          ? `level ${quantity(+text, "m/s")}`
          : `${key} ${text}`,
      );
      const words = name.slice(0, name.length - ending.length).replaceAll("_", " ");
      const what = html("span", {}, words, html("small", {}, detail.join(", ")));
      return [what, html("b", {}, quantity(value, unit))];
    });
  return rows.length > 0 && section("Gauges", table(["What", "Value"], rows));
}

// One stage on one stream: the graphs that its task declares, its alarms, events and samples.

import { Chart } from "./chart.js";
import { html, table, update } from "./dom.js";
import { badge, clock, count, duration, quantity } from "./format.js";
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

function overTime(panel, silence) {
  const lead = Math.max(...panel.lines.map((line) => line.ahead));
  // The axis goes on while nothing arrives, so that silence shows as empty space.
  const end = Math.max(panel.t.at(-1) + Math.max(lead, silence), panel.t[0] + 10);
  return { ...panel, x: panel.t, lead, range: [panel.t[0], end] };
}

function atPresent({ title, unit, x, x_label, lines }) {
  const line = ([label, y], k) => ({
    label,
    style: k ? "dashed" : "solid",
    ahead: 0,
    low: y,
    high: y,
  });
  return { title, unit, x, xLabel: x_label, limits: [], lines: Object.entries(lines).map(line) };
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
    const choose = (span) => () => (this.query.set("span", `${span}s`), refresh());
    this.buttons = Object.entries(SPANS).map(([name, span]) =>
      html("button", { click: choose(span) }, name),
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
    return [`api/stream?${this.query}`];
  }

  /** Draws the answer to `paths`, and gives the verdict. */
  show(daemon) {
    const { stream } = daemon;
    const about = stream
      ? `Stage ${stream.stage}${stream.task === stream.stage ? "" : ` (${stream.task})`}. ` +
        (stream.age == null ? "" : `Last sample ${duration(stream.age)} ago.`)
      : `Stage ${this.query.get("stage")}.`;
    const value =
      stream?.label && html("span", { class: "value" }, quantity(stream.value, stream.unit));
    update(this.#title, html("h1", {}, this.name, value), html("p", { class: "note" }, about));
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
    update(this.#details, events(stream), samples(stream), gauges(stream));

    const found = troubles(daemon, [stream], stream.alarms);
    return found.length
      ? found
      : [["good", stream.alarms.length ? "This stream is live, and its alarms are cleared" : "This stream is live"]];
  }
}

const section = (title, ...parts) => html("section", {}, html("h2", {}, title), parts);

function events(stream) {
  const rows = stream.events.toReversed().map(({ t, alarm, ...fields }) => {
    if (alarm == null) {
      const { kind, start, ...rest } = fields;
      const text = ([name, value]) =>
        `${name} ${typeof value === "number" ? quantity(value) : value}`;
      return [clock(start ?? t), kind ?? "event", Object.entries(rest).map(text).join(", ")];
    }
    const { unit } = stream.alarms.find((each) => each.alarm === alarm) ?? {};
    return [
      clock(t),
      badge(fields.state),
      `${alarm}: ${fields.reason || quantity(fields.value, unit)}`,
    ];
  });
  const none = html("p", { class: "note" }, "None since the daemon started.");
  return section(
    "Alarm history and events",
    rows.length ? table(["Time", "What", "Detail"], rows) : none,
  );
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
      const detail = Object.entries({ ...labels, ...(node === 0 && { node }) }).map((pair) =>
        pair.join(" "),
      );
      const what = html(
        "span",
        {},
        name.replaceAll("_", " "),
        html("small", {}, detail.join(", ")),
      );
      return [what, value == null ? "–" : String(+value.toPrecision(5))];
    });
  return rows.length > 0 && section("Gauges", table(["What", "Value"], rows));
}

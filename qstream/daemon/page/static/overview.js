// Every alarm that is not cleared, then every stream, source and sink.

import { sparkline } from "./chart.js";
import { html, table, update } from "./dom.js";
import {
  addressOf,
  badge,
  clock,
  count,
  duration,
  kindOf,
  plural,
  quantity,
  rule,
} from "./format.js";

const ROWS_AT_A_TIME = 50;
const URGENCY = { bad: 0, unknown: 1, plain: 2, good: 3 };
const byName = new Intl.Collator("en", { numeric: true }).compare;
const ORDERS = {
  State: (a, b) => URGENCY[kindOf(a.shown)] - URGENCY[kindOf(b.shown)],
  Stream: (a, b) => byName(a.stream, b.stream),
  Stage: (a, b) => byName(a.stage, b.stage),
  Value: (a, b) => (b.value ?? -Number.MAX_VALUE) - (a.value ?? -Number.MAX_VALUE),
  Age: (a, b) => (b.age ?? Number.MAX_VALUE) - (a.age ?? Number.MAX_VALUE),
};

const link = (row) => html("a", { href: addressOf(row) }, row.stream);

/** What is wrong, worst first, each beside its kind. */
export function troubles(daemon, streams, alarms) {
  const tally = (items, noun, kind) =>
    Object.entries(Object.groupBy(items, (item) => item.state))
      .filter(([state]) => kindOf(state) === kind)
      .map(([state, same]) => [
        kind,
        `${plural(same.length, noun)}${state.startsWith("no ") || state.startsWith("bad ") ? " with" : ""} ${state}`,
      ]);
  return [
    ...tally(alarms, "alarm", "bad"),
    ...(daemon.ready ? [] : [["unknown", "The daemon is not reading its sources yet"]]),
    ...tally(alarms, "alarm", "unknown"),
    ...tally(streams, "stream", "unknown"),
    ...daemon.links
      .filter((each) => daemon.ready && !each.connected)
      .map((each) => ["unknown", `The ${each.role} ${each.name} is not connected`]),
    ...(daemon.over_limit ? [["unknown", "Streams beyond limits.streams were ignored"]] : []),
    ...slowness(daemon),
    ...tally(streams, "stream", "plain"),
  ];
}

function slowness({ compiling, plain_python }) {
  if (compiling) return [["plain", "Compiling, and running slowly until that is done"]];
  return plain_python.map((name) => ["unknown", `The stage ${name} is slow: it failed to compile`]);
}

/** What no stream can show, since it never became one. */
function unheard({ links, unmatched }) {
  const usable = (each) => Object.values(each.rejected).reduce((a, b) => a - b, each.messages);
  return [
    ...links
      .filter((each) => each.role === "source" && each.connected && usable(each) <= 0)
      .map((each) => ["unknown", `The source ${each.name} has given no samples`]),
    ...(unmatched ? [["plain", `${plural(unmatched, "sample")} matched no stage`]] : []),
  ];
}

export function alarmTable(alarms, { withStream }) {
  const rows = alarms.map((alarm) => [
    badge(alarm.state),
    html("span", {}, html("b", {}, alarm.alarm), html("small", {}, rule(alarm))),
    ...(withStream ? [alarm.stream ? link(alarm) : "–"] : []),
    alarm.cause ?? alarm.reason ?? quantity(alarm.value, alarm.unit),
    clock(alarm.since),
  ]);
  return table(["State", "Alarm", ...(withStream ? ["Stream"] : []), "Evidence", "Since"], rows);
}

export class Overview {
  paths = ["api/streams", "api/alarms"];
  #order = { by: "State", sign: 1 };
  #most = ROWS_AT_A_TIME;
  #alarms = html("section", { id: "alarms" });
  #body = html("tbody");
  #note = html("p", { class: "note" });
  #links = html("section", { id: "links" });
  #search = html("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the streams",
    input: () => this.#list(),
  });
  #more = html(
    "button",
    { click: () => ((this.#most += 4 * ROWS_AT_A_TIME), this.#list()) },
    "Show more",
  );
  #headings = Object.keys(ORDERS).map((by) =>
    html("th", { scope: "col" }, html("button", { click: () => this.#sort(by) }, by)),
  );

  constructor(main) {
    const head = html("tr", {}, this.#headings, html("th", { scope: "col" }, "Recent"));
    const title = html("div", { class: "bar" }, html("h2", {}, "Streams"), this.#search);
    const list = html("table", {}, html("thead", {}, head), this.#body);
    const streams = html("section", { id: "streams" }, title, list, this.#note, this.#more);
    main.append(this.#alarms, streams, this.#links);
  }

  /** Draws the answers to `paths`, and gives the verdict. */
  show(daemon, { alarms }) {
    const key = (row) => `${row.stage}/${row.stream}`;
    const raised = new Set(alarms.filter((alarm) => alarm.state === "raised").map(key));
    this.daemon = daemon;
    this.streams = daemon.streams.map((row) => ({
      ...row,
      shown: raised.has(key(row)) ? "raised" : row.state,
    }));
    this.open = alarms
      .filter((alarm) => alarm.state !== "cleared")
      .sort((a, b) => URGENCY[kindOf(a.state)] - URGENCY[kindOf(b.state)] || ORDERS.Stream(a, b));
    this.#list();
    update(this.#links, html("h2", {}, "Sources and sinks"), linkTable(daemon.links));

    const found = troubles(daemon, daemon.streams, alarms);
    if (!daemon.streams.length) found.push(["unknown", "No samples yet"]);
    else found.push(...unheard(daemon));
    const calm = `${plural(daemon.streams.length, "stream")} live, ${plural(alarms.length, "alarm")} cleared`;
    return found.length
      ? found
      : [["good", alarms.length ? calm : `${calm.split(",")[0]}; no alarm is set`]];
  }

  #sort(by) {
    this.#order = { by, sign: by === this.#order.by ? -this.#order.sign : 1 };
    this.#list();
  }

  #list() {
    if (!this.daemon) return;
    const { by, sign } = this.#order;
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const matches = (row) =>
      words.every((w) =>
        `${row.stage}/${row.stream} ${row.shown ?? row.alarm}`.toLowerCase().includes(w),
      );
    const rows = this.streams
      .filter(matches)
      .sort((a, b) => sign * ORDERS[by](a, b) || ORDERS.Stream(a, b) || ORDERS.Stage(a, b));
    for (const heading of this.#headings) {
      heading.ariaSort =
        heading.textContent === by ? (sign > 0 ? "ascending" : "descending") : null;
    }
    const cells = (row) => [
      [badge(row.shown), row.cause && html("small", {}, row.cause)],
      link(row),
      row.stage,
      [html("b", {}, quantity(row.value, row.unit)), html("small", {}, row.label ?? "")],
      duration(row.age),
      sparkline(row.sparkline, row.unit),
    ];
    const line = (row) =>
      html(
        "tr",
        { class: kindOf(row.state) },
        cells(row).map((cell) => html("td", {}, cell)),
      );
    update(this.#body, rows.slice(0, this.#most).map(line));

    const rest = this.open.length - this.#most;
    this.#alarms.hidden = !this.open.length;
    update(
      this.#alarms,
      html("h2", {}, "Alarms"),
      alarmTable(this.open.slice(0, this.#most), { withStream: true }),
      rest > 0 && html("p", { class: "note" }, `And ${count(rest)} more.`),
    );
    this.#more.hidden = Math.max(rows.length, this.open.length) <= this.#most;
    const shown = `${count(Math.min(rows.length, this.#most))} of ${plural(this.streams.length, "stream")}.`;
    const waits = this.streams.every((row) => row.state === "waiting");
    update(
      this.#note,
      waits ? awaited(this.daemon) : this.#body.rows.length < this.streams.length && shown,
    );
  }
}

function awaited({ stages, links, unmatched }) {
  const names = [...new Set(stages.flatMap((stage) => stage.streams))].join(", ");
  const sources = links
    .filter((each) => each.role === "source")
    .map((each) => each.address || each.name);
  const others = unmatched
    ? ` ${plural(unmatched, "sample")} came under other names; the log has them.`
    : "";
  return `Waiting for streams named ${names}, from ${sources.join("; ") || "a source"}.${others}`;
}

function linkTable(links) {
  const rows = links.map((each) => {
    const lost = Object.entries(each.rejected).map(
      ([reason, number]) => `${count(number)} ${reason}`,
    );
    if (each.missed) lost.push(`${plural(each.missed, "row")} missed`);
    const name = html(
      "span",
      {},
      html("b", {}, each.name),
      html("small", {}, `${each.role}, ${each.address}`),
    );
    return [
      badge(each.connected ? "connected" : "down"),
      name,
      count(each.messages),
      lost.join(", ") || "none",
    ];
  });
  return table(["State", "Name", "Messages", "Rejected or missed"], rows);
}

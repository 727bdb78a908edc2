// Every alarm that is not cleared, then every stream, source and sink.

import { sparkline } from "./chart.js";
import { choose, chosen, html, keepingFocus, table, update } from "./dom.js";
import {
  addressOf,
  badge,
  clock,
  count,
  duration,
  isOld,
  kindOf,
  plural,
  quantity,
  rule,
} from "./format.js";

const ROWS_AT_A_TIME = 50;
const ALARMS_AT_FIRST = 10;
const URGENCY = { bad: 0, unknown: 1, plain: 2, good: 3 };
const byName = new Intl.Collator("en", { numeric: true }).compare;
const ORDERS = {
  State: (a, b) => URGENCY[kindOf(a.shown)] - URGENCY[kindOf(b.shown)],
  Stream: (a, b) => byName(a.stream, b.stream),
  Stage: (a, b) => byName(a.stage, b.stage),
  Value: (a, b) => (b.value ?? -Number.MAX_VALUE) - (a.value ?? -Number.MAX_VALUE),
  Score: (a, b) =>
    (b.skill ?? -Number.MAX_VALUE) - (a.skill ?? -Number.MAX_VALUE) ||
    (a.msd_db ?? Number.MAX_VALUE) - (b.msd_db ?? Number.MAX_VALUE),
  Age: (a, b) => (b.age ?? Number.MAX_VALUE) - (a.age ?? Number.MAX_VALUE),
};

const FINDINGS = {
  "no results": "with no results",
  "no signal": "with no signal",
  "bad reference": "with a bad reference",
  "old data": "with old data",
  dropping: "dropping samples",
  awaiting: "awaiting the next sample",
};

const keyOf = (row) => `${row.stage}/${row.stream}`;
const link = (row) => html("a", { href: addressOf(row) }, row.stream);

/** What is wrong, worst first, each beside its kind. */
export function troubles(daemon, streams, alarms) {
  const tally = (items, noun, kind) =>
    Object.entries(Object.groupBy(items, (item) => item.state))
      .filter(([state]) => kindOf(state) === kind)
      .map(([state, same]) => [kind, `${plural(same.length, noun)} ${FINDINGS[state] ?? state}`]);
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
  const list = table(["State", "Alarm", ...(withStream ? ["Stream"] : []), "Evidence", "Since"], rows);
  return html("div", { class: withStream ? "with-stream" : null }, list);
}

function streamRow(row) {
  const dropped = row.state === "dropping" && `${quantity(row.dropped_share, "ratio")} dropped`;
  const skill = row.skill != null && `skill ${row.skill.toFixed(2)}`;
  const msd = row.msd_db != null && `MSD ${quantity(row.msd_db, "dB")}`;
  const cells = [
    [
      badge(row.shown),
      row.shown !== row.state && row.state !== "ok" && badge(row.state),
      html("small", {}, row.cause || dropped || ""),
    ],
    link(row),
    row.stage,
    [html("b", {}, quantity(row.value, row.unit)), html("small", {}, row.label ?? "")],
    [skill || msd, html("small", {}, (skill && msd) || "")],
    duration(row.age),
    sparkline(row.sparkline, row.unit),
  ];
  const kind = isOld(row.state) ? "old" : null;
  return html("tr", { class: kind }, ...cells.map((cell) => html("td", {}, cell)));
}

export class Overview {
  paths = ["api/streams", "api/alarms"];
  #most = { streams: ROWS_AT_A_TIME, alarms: ALARMS_AT_FIRST };
  #more = { streams: this.#moreButton("streams"), alarms: this.#moreButton("alarms") };
  #alarmList = html("div");
  #alarms = html("section", { id: "alarms", hidden: "" }, this.#alarmList, this.#more.alarms);
  #body = html("tbody");
  #note = html("p", { class: "note" });
  #links = html("section", { id: "links" });
  #search = html("input", {
    type: "search",
    value: chosen("search"),
    placeholder: "Search by name or state",
    "aria-label": "Search the streams and alarms",
    input: () => (choose("search", this.#search.value), this.#list()),
  });
  #headings = Object.keys(ORDERS).map((by) =>
    html("th", { scope: "col" }, html("button", { click: () => this.#sort(by) }, by)),
  );

  constructor(main) {
    const head = html("tr", {}, this.#headings, html("th", { scope: "col" }, "Recent"));
    const list = html("table", {}, html("thead", {}, head), this.#body);
    const parts = [html("h2", {}, "Streams"), list, this.#note, this.#more.streams];
    main.append(this.#search, this.#alarms, html("section", { id: "streams" }, parts), this.#links);
  }

  /** Draws the answers to `paths`, and gives the verdict. */
  show(daemon, { alarms }) {
    const alarmsOf = Map.groupBy(alarms, keyOf);
    const states = new Map(daemon.streams.map((row) => [keyOf(row), row.state]));
    const inWords = (alarm) => `${alarm.alarm} ${alarm.state} ${alarm.reason ?? ""}`;
    this.daemon = daemon;
    this.streams = daemon.streams.map((row) => {
      const own = alarmsOf.get(keyOf(row)) ?? [];
      const shown = own.some((alarm) => alarm.state === "raised") ? "raised" : row.state;
      return { ...row, shown, words: `${keyOf(row)} ${row.state} ${own.map(inWords)}` };
    });
    this.open = alarms
      .filter((alarm) => alarm.state !== "cleared")
      .map((a) => ({ ...a, words: `${keyOf(a)} ${states.get(keyOf(a)) ?? ""} ${inWords(a)}` }))
      .sort((a, b) => URGENCY[kindOf(a.state)] - URGENCY[kindOf(b.state)] || ORDERS.Stream(a, b));
    this.#list();
    update(this.#links, html("h2", {}, "Sources and sinks"), linkTable(daemon.links));

    const found = troubles(daemon, daemon.streams, alarms);
    if (!daemon.streams.length) found.push(["unknown", "No samples yet"]);
    else found.push(...unheard(daemon));
    const live = `${plural(daemon.streams.length, "stream")} live`;
    const calm = alarms.length ? `, ${plural(alarms.length, "alarm")} cleared` : "; no alarm is set";
    return found.length ? found : [["good", live + calm]];
  }

  #moreButton(list) {
    const click = () => ((this.#most[list] += 4 * ROWS_AT_A_TIME), this.#list());
    return html("button", { click, hidden: "" }, `Show more ${list}`);
  }

  get #order() {
    const [, reversed, by] = /^(-?)(.*)/.exec(chosen("sort") ?? "");
    return { by: Object.hasOwn(ORDERS, by) ? by : "State", sign: reversed ? -1 : 1 };
  }

  #sort(by) {
    choose("sort", by === this.#order.by && this.#order.sign > 0 ? `-${by}` : by);
    this.#list();
  }

  #list() {
    if (!this.daemon) return;
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const matches = (row) => words.every((word) => row.words.toLowerCase().includes(word));
    keepingFocus(this.#alarms, () => this.#listAlarms(this.open.filter(matches)));
    keepingFocus(this.#body, () => this.#listStreams(this.streams.filter(matches)));
  }

  #listAlarms(found) {
    const shown = found.slice(0, this.#most.alarms);
    const share = `${count(shown.length)} of ${count(this.open.length)} that are not cleared.`;
    this.#alarms.hidden = !this.open.length;
    this.#more.alarms.hidden = shown.length === found.length;
    update(
      this.#alarmList,
      html("h2", {}, "Alarms"),
      alarmTable(shown, { withStream: true }),
      shown.length < this.open.length && html("p", { class: "note" }, share),
    );
  }

  #listStreams(found) {
    const { by, sign } = this.#order;
    found.sort((a, b) => sign * ORDERS[by](a, b) || ORDERS.Stream(a, b) || ORDERS.Stage(a, b));
    for (const heading of this.#headings) {
      heading.ariaSort =
        heading.textContent === by ? (sign > 0 ? "ascending" : "descending") : null;
    }
    const shown = found.slice(0, this.#most.streams);
    const share = `${count(shown.length)} of ${plural(this.streams.length, "stream")}.`;
    const waits = this.streams.every((row) => row.state === "waiting");
    this.#more.streams.hidden = shown.length === found.length;
    update(this.#body, shown.map(streamRow));
    update(this.#note, waits ? awaited(this.daemon) : shown.length < this.streams.length && share);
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

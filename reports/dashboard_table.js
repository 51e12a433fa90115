// What both views share: a table that sorts, filters, searches and exports.
// Values reach the page only as text nodes, so no name can become markup.
"use strict";
const $ = (id) => document.getElementById(id);
const page = JSON.parse($("data").textContent);
const names = Object.keys(page.rows);
const rows = page.rows.risk.map((_, i) => Object.fromEntries(names.map((n) => [n, page.rows[n][i]])));
const ROWS_AT_ONCE = 100;
const STEADY = 0.05; // a smaller share of a risk is no news
const DAY = 86_400_000;

function make(tag, attributes, ...children) {
  const element = Object.assign(document.createElement(tag), attributes);
  element.append(...children.flat().filter((child) => child !== null && child !== ""));
  return element;
}
const span = (className, ...children) => make("span", { className }, ...children);
const whole = (number) => Math.round(number).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(share < 0.00995 ? 2 : share < 0.0995 ? 1 : 0)}%`;
const total = (values) => values.reduce((sum, value) => sum + value, 0);
const isoDay = (daysAgo) => new Date(Date.parse(page.asOf) - daysAgo * DAY).toISOString().slice(0, 10);
const shortDay = (iso) =>
  new Date(iso).toLocaleDateString("en-GB", { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" });

function changeCell(change, risk) {
  const points = Math.abs(100 * change).toFixed(Math.abs(change) < 0.00995 ? 2 : 1);
  if (Number(points) === 0 || Math.abs(change) < STEADY * risk) return span("quiet", "steady");
  return span(change > 0 ? "up" : "down", `${change > 0 ? "▲" : "▼"} ${points} points`);
}

function card(figure, label, note = "", tag = "div") {
  return make(tag, { className: "card" }, make("b", {}, figure), label, make("small", {}, note));
}

function warnIfStale() {
  const now = new Date();
  const age = (Date.UTC(now.getFullYear(), now.getMonth(), now.getDate()) - Date.parse(page.asOf)) / DAY;
  $("stale").hidden = age < 1;
  const when = age === 1 ? "yesterday" : `${whole(age)} days ago`;
  $("stale").textContent = `These figures are from ${when}, not today. Check the chart before you act on them.`;
}

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^\s*[-+=@]|^[\t\r]/.test(value) ? `'${value}` : value; // or a spreadsheet would run it
  return `"${text.replaceAll('"', '""')}"`;
}

// A column has a `label` and a `value` to sort by, and may have a `cell` to show.
// `fields` are the [label, value] pairs to export. The first of the `filters` takes every row.
function table({ columns, fields, filters, text, sortBy, noun, file }) {
  const order = new Intl.Collator("en", { numeric: true });
  const plain = (words) => words.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  let [sorted, falling, filter, shown] = [sortBy, true, filters[0], []];

  function more() {
    const start = $("body").rows.length;
    for (const row of shown.slice(start, start + ROWS_AT_ONCE)) {
      const cells = columns.map((c) => make("td", { className: c.style ?? "" }, (c.cell ?? c.value)(row)));
      $("body").append(make("tr", {}, cells));
    }
    const count = $("body").rows.length;
    $("more").hidden = count === shown.length;
    $("count").textContent = `${count < shown.length ? `First ${whole(count)} of ` : ""}${whole(shown.length)} ${noun}${shown.length === 1 ? "" : "s"}`;
    return $("body").rows[start];
  }

  function draw() {
    const words = plain($("search").value).split(/\s+/).filter(Boolean);
    const found = (row) => words.every((word) => (row.words ??= plain(text(row))).includes(word));
    shown = rows.filter((row) => (filter?.takes(row) ?? true) && found(row)).map((row) => [sorted.value(row), row]);
    shown.sort(([a], [b]) => {
      if (a === null || b === null) return (a === null) - (b === null);
      return (falling ? -1 : 1) * (typeof a === "string" ? order.compare(a, b) : a - b);
    });
    shown = shown.map(([, row]) => row);
    for (const c of columns) c.head.ariaSort = c === sorted ? (falling ? "descending" : "ascending") : null;
    for (const f of filters) f.button.ariaPressed = f === filter;
    $("body").replaceChildren();
    more();
  }

  for (const column of columns) {
    const onclick = () => {
      [falling, sorted] = [sorted === column ? !falling : !column.rises, column];
      draw();
    };
    column.head = make("th", { className: column.style ?? "", scope: "col" }, make("button", { onclick }, column.label));
  }
  $("head").append(make("tr", {}, columns.map((column) => column.head)));
  for (const own of filters) {
    own.button = card(whole(rows.filter(own.takes).length), own.label, own.note, "button");
    own.button.onclick = () => {
      filter = filter === own ? filters[0] : own;
      draw();
    };
    $("cards").append(own.button);
  }
  $("search").oninput = draw;
  $("more").onclick = () => more().querySelector(".open").focus();
  $("body").onclick = ({ target }) => target.closest(".open") || target.closest("tr").querySelector(".open").click();
  $("export").onclick = () => {
    const lines = [fields.map(([label]) => label), ...shown.map((row) => fields.map(([, value]) => value(row)))];
    const csv = new Blob(["\ufeff", ...lines.map((line) => `${line.map(csvCell).join(",")}\r\n`)], { type: "text/csv" });
    make("a", { href: URL.createObjectURL(csv), download: `${file}-${page.asOf}.csv` }).click();
  };
  document.onkeydown = (event) => {
    if ($("detail").open) return;
    const row = event.target.closest("tbody tr");
    const below = row ? row.nextSibling : event.target === $("search") ? $("body").rows[0] : null;
    const next = { ArrowDown: below, ArrowUp: row?.previousSibling }[event.key]?.querySelector(".open");
    const target = event.key === "/" && event.target !== $("search") ? $("search") : next;
    if (!target) return;
    event.preventDefault();
    target.focus();
  };
  draw();
}

if (page.through) $("through").textContent = `Records up to ${shortDay(page.through)}`;
warnIfStale();
setInterval(warnIfStale, 60_000); // a page left open overnight goes stale too

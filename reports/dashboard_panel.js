// One provider's patients, and each patient's card.
const nameOf = (row) => row.name ?? row.id;
const reasons = (row) => names.filter((name) => name.startsWith("reason_")).map((name) => row[name]).filter(Boolean);
const change = (row) => (row.before === null ? null : row.risk - row.before);
const tier = (row) => (page.tiers[row.tier] ? span(`tier tier-${row.tier}`, page.tiers[row.tier].name) : "");
const isHigh = (row) => row.tier < 2;
const ago = (days) => (days === 0 ? "today" : days === 1 ? "yesterday" : `${days} days ago`);
const isDue = (row, n) => row[`screening_${n}`] === null || row[`screening_${n}`] >= page.screenings[n].every;
const due = (row) => page.screenings.filter((_, n) => isDue(row, n)).map(({ label }) => label);
const referrals = (row) =>
  page.referrals.map((label, n) => [label, row[`referral_${n}`]]).filter(([, days]) => days !== null);
const about = (row) => [
  ...(row.age === null ? [] : [["Age", row.age]]),
  ...page.shown.map((label, n) => [label, row[`shown_${n}`]]),
];
const changeOf = (row) => (row.before === null ? span("quiet", "new") : changeCell(change(row), row.risk));

function section(title, pairs) {
  const lines = pairs.flatMap(([label, value]) => [make("dt", {}, label), make("dd", {}, value ?? "not known")]);
  return pairs.length ? [make("h3", {}, title), make("dl", {}, lines)] : [];
}

function openCard(row) {
  const screening = (n, days) => {
    const last = days === null ? "none on record" : `last on ${shortDay(isoDay(days))}`;
    return isDue(row, n) ? span("due", `Due; ${last}`) : `Up to date; ${last}`;
  };
  const referral = (days) => (days === null ? `None in ${page.referralDays} days` : shortDay(isoDay(days)));
  const predictor = (flag, value) => (flag && value !== null ? (value ? make("b", {}, "Yes") : "No") : value);
  const limits = "risk_lower" in row ? ` (95% interval ${percent(row.risk_lower)} to ${percent(row.risk_upper)})` : "";
  const earlier = row.before === null ? "Not on the list" : `It was ${percent(row.before)}`;
  const parts = [
    make("button", { id: "close", onclick: () => $("detail").close() }, "Close"),
    make("h2", { id: "who" }, nameOf(row)),
    make("small", {}, row.name === null ? "" : `Number ${row.id}`),
    make("p", { className: "headline" }, make("b", {}, percent(row.risk)), tier(row)),
    make("p", {}, `Risk within ${page.horizon} days${limits}. The average patient's is ${percent(page.meanRisk)}.`),
    page.since ? make("p", {}, `${earlier} on ${shortDay(page.since)}.`) : "",
    make("h3", {}, "What raises it most"),
    reasons(row).length ? make("ol", {}, reasons(row).map((text) => make("li", {}, text))) : "Nothing stands out.",
    section("Screenings", page.screenings.map(({ label }, n) => [label, screening(n, row[`screening_${n}`])])),
    section("Referrals", page.referrals.map((label, n) => [label, referral(row[`referral_${n}`])])),
    section("About the patient", about(row)),
    section("All that the model reads", page.predictors.map((p, n) => [p.label, predictor(p.flag, row[`predictor_${n}`])])),
  ];
  $("detail").replaceChildren(...parts.flat());
  $("detail").showModal();
}

const columns = [
  {
    label: "Patient",
    style: "whole",
    rises: true,
    value: nameOf,
    cell: (row) => {
      const facts = [row.name && `No. ${row.id}`, row.age !== null && `age ${row.age}`, row.shown_0];
      const button = make("button", { className: "open", onclick: () => openCard(row) }, nameOf(row));
      return [button, make("small", {}, facts.filter(Boolean).join(" · "))];
    },
  },
  {
    label: `Risk within ${page.horizon} days`,
    style: "whole",
    value: (row) => row.risk,
    cell: (row) => [make("b", { className: "risk" }, percent(row.risk)), tier(row)],
  },
  page.since && { label: `Since ${shortDay(page.since)}`, style: "whole", value: change, cell: changeOf },
  {
    label: "What raises it most",
    rises: true,
    value: (row) => reasons(row)[0] ?? null,
    cell: (row) => reasons(row).slice(0, 3).map((text) => span("reason", text)),
  },
  page.referrals.length && {
    label: "Recent referral",
    style: "whole",
    rises: true,
    value: (row) => (referrals(row).length ? Math.min(...referrals(row).map(([, days]) => days)) : null),
    cell: (row) => referrals(row).map(([label, days]) => make("div", {}, label, make("small", {}, ago(days)))),
  },
  page.screenings.length && {
    label: "Screening due",
    value: (row) => due(row).length,
    cell: (row) => due(row).map((label) => make("div", {}, label)),
  },
].filter(Boolean);

const dayOf = (name) => (row) => (row[name] === null ? null : isoDay(row[name]));
$("detail").onclick = (event) => event.offsetX < 0 && event.target === $("detail") && $("detail").close();
table({
  columns,
  fields: [
    ["Patient", (row) => row.id],
    ["Name", (row) => row.name],
    ["Provider", () => page.provider],
    ["As of", () => page.asOf],
    ...["risk", "risk_lower", "risk_upper"].filter((n) => n in page.rows).map((n) => [n.replace("r", "R").replace("_", ", "), (row) => row[n]]),
    ["Level", (row) => page.tiers[row.tier]?.name],
    ["Change", change],
    ["Reasons", (row) => reasons(row).join("; ")],
    ["Age", (row) => row.age],
    ...page.shown.map((label, n) => [label, (row) => row[`shown_${n}`]]),
    ...page.referrals.map((label, n) => [`Referred: ${label}`, dayOf(`referral_${n}`)]),
    ...page.screenings.map(({ label }, n) => [`Last screened: ${label}`, dayOf(`screening_${n}`)]),
    ["Screening due", (row) => due(row).join("; ")],
    ...page.predictors.map(({ label }, n) => [label, (row) => row[`predictor_${n}`]]),
  ],
  filters: [
    { label: "patients", note: `mean risk ${percent(total(page.rows.risk) / rows.length)}`, takes: () => true },
    { label: "high or very high", note: `the top ${100 * page.tiers[1].share}% of everyone`, takes: isHigh },
    page.referrals.length && {
      label: "high, with no referral",
      note: `in the last ${page.referralDays} days`,
      takes: (row) => isHigh(row) && !referrals(row).length,
    },
    page.since && { label: "rising", note: `since ${shortDay(page.since)}`, takes: (row) => row.rising },
    page.since && { label: "new on the list", note: `since ${shortDay(page.since)}`, takes: (row) => row.before === null },
    page.screenings.length && { label: "have a screening due", takes: (row) => row.due },
  ].filter(Boolean),
  text: (row) => [row.id, row.name, ...reasons(row), ...due(row), ...about(row).map(([, value]) => value)].join(" "),
  sortBy: columns[1],
  noun: "patient",
  file: "patients",
});

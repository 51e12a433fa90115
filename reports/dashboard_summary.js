// Every provider's panel, with no patient in it.
const highest = Math.max(...page.rows.risk);
const count = (label, name) => ({ label, style: "number", value: (row) => row[name], cell: (row) => (row[name] === null ? "" : whole(row[name])) });
const predictors = page.predictors
  .map(({ label, flag }, n) => ({
    label,
    style: "number",
    value: (row) => row[`predictor_${n}`],
    cell: (row) => (row[`predictor_${n}`] === null ? "" : flag ? percent(row[`predictor_${n}`]) : row[`predictor_${n}`].toFixed(1)),
  }))
  .filter((_, n) => `predictor_${n}` in page.rows);
const columns = [
  {
    label: "Provider",
    style: "whole",
    rises: true,
    value: (row) => row.provider,
    cell: (row) => make("a", { className: "open", href: row.file }, row.provider),
  },
  count("Patients", "patients"),
  {
    label: "Mean risk",
    style: "whole",
    value: (row) => row.risk,
    cell: (row) => (row.risk === null ? "" : [span("risk", percent(row.risk)), span("bar", make("span", { style: `width: ${(100 * row.risk) / highest}%` }))]),
  },
  page.since && { label: "Change", style: "whole", value: (row) => row.change, cell: (row) => (row.risk === null ? "" : changeCell(row.change, row.risk)) },
  count("High or very high", "high"),
  page.since && count("Rising", "rising"),
  page.screenings.length && count("Screening due", "due"),
  rows.some((row) => row.age !== null) && count("Mean age", "age"),
].filter(Boolean);

$("cards").append(
  card(whole(page.totals.patients), "patients", `in ${whole(rows.length)} panels`),
  card(percent(page.meanRisk), "mean risk", `within ${page.horizon} days`),
  card(whole(page.totals.high), "high or very high", `the top ${100 * page.tiers[1].share}%`),
  page.since ? card(whole(page.totals.rising), "rising", `since ${shortDay(page.since)}`) : "",
  page.screenings.length ? card(whole(page.totals.due), "have a screening due") : "",
);
table({
  columns: [...columns, ...predictors.slice(0, 3)],
  fields: [...columns, ...predictors].map(({ label, value }) => [label, value]),
  filters: [],
  text: (row) => row.provider,
  sortBy: columns[2],
  noun: "provider",
  file: "providers",
});

"""Pure functions from labelled draws to tidy tables, for any model; see docs/diagnostics.md."""

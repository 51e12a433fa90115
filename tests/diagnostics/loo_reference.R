# Writes loo_reference.csv. Run it in this folder: Rscript loo_reference.R
# The draws are quantiles in place of random numbers, so the test can make the same ones.
library(loo)
draws <- 1600
y <- c(-1.2, 0.3, 0.8, -0.1, 2.1, 5.5, -0.6, 0.0)
mu <- mean(y) + 0.45 * qnorm((1:draws - 0.5) / draws)
sigma <- exp(0.35 * qnorm(((1:draws * 617) %% draws + 0.5) / draws)) * 1.5
log_lik <- sapply(y, function(value) dnorm(value, mu, sigma, log = TRUE))
psis <- loo(log_lik, r_eff = rep(1, length(y)))
table <- data.frame(
  y, waic(log_lik)$pointwise[, c("waic", "p_waic")], psis$pointwise[, c("elpd_loo", "p_loo")],
  pareto_k = psis$diagnostics$pareto_k, elpd_loo_se = psis$estimates["elpd_loo", "SE"],
  version = as.character(packageVersion("loo"))
)
write.csv(table, "loo_reference.csv", row.names = FALSE)

# Times flexmix or glmer on a table of simulated patients. latent_class_speed.py runs it.
arguments <- commandArgs(trailingOnly = TRUE)
d <- read.csv(arguments[2])
d$townsend <- pmin(pmax(d$townsend, -5), 5) / 3.2
d$age <- (d$age - 71.5) / 5
seconds <- function(work) system.time(work)[["elapsed"]]
set.seed(1)

if (arguments[1] == "glmer") {
  suppressMessages(library(lme4))
  formula <- died ~ stage + female + townsend + age + I(age^2) + (1 | trust)
  took <- seconds(fit <- glmer(formula, d, binomial))
  cat(took, logLik(fit), getME(fit, "theta"), "\n")
} else {
  suppressMessages(library(flexmix))
  formula <- cbind(died, 1 - died) ~ stage + female + townsend + age + I(age^2)
  model <- FLXMRglm(family = "binomial")
  control <- list(tolerance = as.numeric(arguments[3]), iter.max = 5000)
  took <- seconds(fit <- flexmix(formula, d, k = 2, model = model, control = control))
  replicates <- replicate(as.numeric(arguments[4]), {
    rows <- unlist(lapply(split(seq_len(nrow(d)), d$trust), function(r) sample(r, replace = TRUE)))
    start <- posterior(fit)[rows, ]
    seconds(flexmix(formula, d[rows, ], cluster = start, model = model, control = control))
  })
  cat(took, logLik(fit), mean(replicates), "\n")
}

# The peers' fits of the patients in regressions.py, which runs this. It needs Debian's
# r-cran-flexmix, r-cran-lme4 and r-cran-survival.
suppressMessages({library(flexmix); library(lme4); library(survival)})
files <- commandArgs(trailingOnly = TRUE)
d <- read.csv(files[1])
set.seed(1)

logistic <- glm(died ~ age + sex, binomial, d)
fixed <- glm(died ~ age + sex + factor(unit), binomial, d)
poisson_glm <- glm(falls ~ age + sex + offset(log(years)), poisson, d)
cox <- coxph(Surv(days, relapse) ~ age + sex, d, ties = "breslow")
weibull <- survreg(Surv(days, relapse) ~ age + sex, d)
random <- glmer(died ~ age + sex + (1 | unit), d, binomial, nAGQ = 15)
modes <- ranef(random)$unit[, 1]
eta <- predict(random, re.form = NA)
mixture <- function(formula, model) {
  control <- list(iter.max = 2000, tolerance = 1e-9, minprior = 0)
  logLik(stepFlexmix(formula, data = d, k = 2, nrep = 3, model = model, control = control, verbose = FALSE))
}

values <- list(
  logistic = coef(logistic),
  logistic_se = sqrt(diag(vcov(logistic))),
  binary_log_likelihood = logLik(logistic),
  binary_expected = tapply(fitted(logistic), d$unit, sum),
  count_expected = tapply(fitted(poisson_glm), d$unit, sum),
  survival_expected = tapply(predict(cox, type = "expected"), d$unit, sum),
  cox_se = sqrt(diag(vcov(cox))),
  fixed_effects = c(0, tail(coef(fixed), -3)),
  continuous_log_likelihood = logLik(lm(cost ~ age + sex, d)),
  count_log_likelihood = logLik(poisson_glm),
  survival_log_likelihood = logLik(weibull),
  glmer = fixef(random),
  glmer_sd = getME(random, "theta"),
  glmer_log_likelihood = logLik(random),
  glmer_ratio = tapply(plogis(eta + modes[d$unit + 1]), d$unit, sum) / tapply(plogis(eta), d$unit, sum),
  binary_flexmix = mixture(cbind(died, 1 - died) ~ age + sex, FLXMRglm(family = "binomial")),
  continuous_flexmix = mixture(cost ~ age + sex, FLXMRglm())
)
versions <- sapply(c("flexmix", "lme4", "survival"), function(p) paste(p, packageVersion(p)))
table <- data.frame(name = rep(names(values), lengths(values)), value = unlist(values))
write.csv(rbind(table, data.frame(name = versions, value = NA)), files[2], row.names = FALSE)

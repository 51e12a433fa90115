# What glmnet 4.1-6, pROC 1.18.0 and glm give for the table of risks.py, which runs this.
suppressMessages({library(glmnet); library(pROC)})
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1])
x <- as.matrix(d[1:24])
found <- NULL
keep <- function(case, quantity, value) {
  found <<- rbind(found, data.frame(case, quantity, value = signif(as.numeric(value), 10)))
}

path <- function(case, n = nrow(d), measure = "mse", rule = 0.5, ratio = 1e-4, ...) {
  rows <- seq_len(n)
  grid <- glmnet(x[rows, ], d$y[rows], "binomial", thresh = 1e-13, lambda.min.ratio = ratio, ...)$lambda
  fit <- cv.glmnet(x[rows, ], d$y[rows], family = "binomial", type.measure = measure, lambda = grid,
                   foldid = d$fold[rows], thresh = 1e-13, ...)
  error <- if (measure == "auc") -fit$cvm else fit$cvm
  best <- which.min(error)
  chosen <- which(error <= error[best] + rule * fit$cvsd[best])[1]
  keep(case, "lambda", grid)
  keep(case, "cv_mean", fit$cvm)
  keep(case, "cv_se", fit$cvsd)
  keep(case, "chosen", chosen - 1)
  keep(case, "coefficients", coef(fit$glmnet.fit)[, chosen])
}
path("mse")
path("deviance", measure = "deviance", rule = 1)
path("auc", measure = "auc")
path("net", alpha = 0.4, weights = d$w, penalty.factor = c(0, 0, 2, rep(1, 21)))
path("raw", standardize = FALSE)
path("short", n = 80, measure = "deviance", ratio = 0.02)

eta <- floor(8 * d$x0) / 16 + d$x10 - 2  # with ties
model <- roc(d$y, eta, direction = "<", quiet = TRUE)
single <- roc(d$y, d$x10, direction = "<", quiet = TRUE)
keep("roc", "interval", ci.auc(model, method = "delong"))
keep("roc", "difference", roc.test(model, single, method = "delong")$conf.int)
keep("calibration", "intercept", coef(glm(d$y ~ 1, binomial, offset = eta)))
keep("calibration", "slope", coef(glm(d$y ~ eta, binomial))[2])
write.csv(found, arguments[2], row.names = FALSE, quote = FALSE)

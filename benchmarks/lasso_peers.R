# cv.glmnet at its best: sparse or dense input as asked, and parallel folds. See lasso_speed.py.
suppressMessages({library(glmnet); library(doMC)})
arguments <- commandArgs(TRUE)
setwd(arguments[1])
read <- function(name, type, size) readBin(name, type, file.size(name) / size, size = size)
y <- read("y.bin", "double", 8)
fold <- read("fold.bin", "double", 8) + 1
lambda <- read("lambda.bin", "double", 8)
p <- read("indptr.bin", "integer", 4)
x <- new("dgCMatrix", i = read("indices.bin", "integer", 4), p = p,
         x = read("data.bin", "double", 8), Dim = c(length(y), length(p) - 1L))
if (length(x@x) > 0.9 * prod(dim(x))) x <- as.matrix(x)
registerDoMC(as.integer(arguments[2]))
fit <- cv.glmnet(x, y, family = "binomial", type.measure = "mse", foldid = fold, lambda = lambda,
                 parallel = TRUE)
writeBin(as.numeric(fit$cvm), "glmnet.bin")

#!/usr/bin/env Rscript
# Estimates pi from the share of random points in the unit square that fall inside the quarter circle.
arguments <- as.numeric(commandArgs(trailingOnly = TRUE))
if (length(arguments) != 2 || anyNA(arguments) || arguments[1] <= 0) stop("usage: calcpi.R POINTS SEED")
points <- arguments[1]
set.seed(arguments[2])
cat(sprintf("%.6f\n", 4 * mean(runif(points)^2 + runif(points)^2 <= 1)))

# Each site's first slope and its standard error, by lme4 and mgcv: Rscript peer_intervals.R FOLDER
suppressMessages({library(lme4); library(mgcv)})
folder <- commandArgs(TRUE)[1]
rows <- read.csv(file.path(folder, "rows.csv"))
edges <- as.matrix(read.csv(file.path(folder, "edges.csv")))
size <- max(rows$site)
rows$site <- factor(rows$site)
laplacian <- matrix(0, size, size, dimnames = list(1:size, 1:size))
laplacian[rbind(edges, edges[, 2:1])] <- -1
diag(laplacian) <- -rowSums(laplacian)
at <- function(x1) data.frame(site = factor(1:size), x1 = x1, x2 = 0)

# Both peers are told that the first slope alone varies.
one <- function(rows) {
  mixed <- suppressWarnings(suppressMessages(lmer(y ~ x1 + x2 + (0 + x1 | site), rows)))
  effects <- ranef(mixed, condVar = TRUE)$site
  field <- gam(y ~ x2 + s(site, by = x1, bs = "mrf", xt = list(penalty = laplacian)), data = rows, method = "REML")
  slope <- predict(field, at(1), type = "lpmatrix") - predict(field, at(0), type = "lpmatrix")
  data.frame(
    draw = rows$draw[1], site = 1:size, peer = rep(c("lme4", "mgcv"), each = size),
    estimate = c(fixef(mixed)["x1"] + effects$x1, slope %*% coef(field)),
    error = sqrt(c(vcov(mixed)["x1", "x1"] + attr(effects, "postVar"), rowSums(slope %*% vcov(field) * slope)))
  )
}
write.csv(do.call(rbind, lapply(split(rows, rows$draw), one)), file.path(folder, "intervals.csv"), row.names = FALSE)

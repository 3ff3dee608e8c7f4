# Predict held-out rows with lme4 and mgcv: Rscript peers.R FOLDER FAMILY
# FOLDER holds rows.csv (site, y, offset, the predictors x*, the splits held*) and edges.csv.
suppressMessages({library(lme4); library(mgcv)})
given <- commandArgs(TRUE)
family <- get(given[2])()
rows <- read.csv(file.path(given[1], "rows.csv"))
edges <- as.matrix(read.csv(file.path(given[1], "edges.csv")))
size <- max(rows$site, edges)
rows$site <- rows$place <- factor(rows$site, 1:size)
xs <- grep("^x", names(rows), value = TRUE)
rows[xs] <- scale(rows[xs])
fixed <- paste("y ~ offset(offset) +", paste(xs, collapse = " + "))
laplacian <- matrix(0, size, size, dimnames = list(1:size, 1:size))
laplacian[rbind(edges, edges[, 2:1])] <- -1
diag(laplacian) <- 1e-6 - rowSums(laplacian)

mixed <- function(effects) function(train, test) {
  formula <- as.formula(paste(fixed, "+", effects))
  fit <- if (given[2] == "gaussian") lmer(formula, train) else glmer(formula, train, family)
  predict(fit, test, type = "response", allow.new.levels = TRUE)
}
field <- function(more) function(train, test) {
  rank <- min(size - 1, length(unique(train$site)) %/% (if (nrow(train) < 2 * size) 2 else 1), 200)
  formula <- paste(fixed, "+ s(place, bs = 'mrf', k = rank, xt = list(penalty = laplacian))", more)
  fit <- gam(as.formula(formula), family, train, method = "REML", drop.unused.levels = FALSE)
  predict(fit, test, type = "response")
}
peers <- list(pooled = function(train, test) predict(glm(fixed, family, train), test, type = "response"))
peers$intercepts <- mixed("(1 | site)")
several <- nrow(rows) > 2 * size
if (several && length(xs) <= 13) peers$slopes <- mixed(paste("(", paste(xs, collapse = " + "), "|| site)"))
if (several && length(xs) <= (if (given[2] == "gaussian") 6 else 4)) peers$correlated <- mixed(paste("(", paste(xs, collapse = " + "), "| site)"))
if (nrow(edges)) peers$field <- field("")

predictions <- list()
for (split in grep("^held", names(rows), value = TRUE)) for (name in names(peers)) {
  held <- rows[[split]] == 1
  predicted <- rep(NA, nrow(rows))
  try(predicted[held] <- suppressWarnings(suppressMessages(peers[[name]](rows[!held, ], rows[held, ]))), TRUE)
  predictions[[paste(name, split)]] <- predicted
}
write.csv(data.frame(predictions, check.names = FALSE), file.path(given[1], "predicted.csv"), row.names = FALSE)

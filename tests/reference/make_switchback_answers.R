# Writes deliveries.csv, which is synthetic, and R's answers for it.
# Needs Debian's r-cran-estimatr, r-cran-lmertest, r-cran-geepack and r-cran-jsonlite.
# Run from this folder: Rscript make_switchback_answers.R
suppressMessages({ library(estimatr); library(lmerTest); library(geepack); library(jsonlite) })
set.seed(2)

units <- expand.grid(window = 0:39, region = paste0("r", 1:8))
units$unit <- seq_len(nrow(units))
units$arm <- sample(c("control", "blue", "green"), nrow(units), TRUE)
units$forecast <- round(rnorm(nrow(units)), 2)
by_region <- function(sd) rnorm(8, 0, sd)[as.integer(units$region)]
units$level <- units$forecast + by_region(2) + rnorm(nrow(units), 0, ifelse(units$arm == "blue", 3, 1.5)) +
  (units$arm == "blue") * (1 + by_region(2)) + (units$arm == "green") * by_region(1.5)
rows <- units[rep(units$unit, rpois(nrow(units), 2 + 3 * (units$window %% 4))), ]
rows$distance <- round(rgamma(nrow(rows), 4), 1)
rows$vehicle <- sample(c("bike", "car", "van"), nrow(rows), TRUE)
rows$minutes <- round(30 + rows$level + rows$distance + 2 * (rows$vehicle == "bike") + rnorm(nrow(rows), 0, 3), 1)
rows$at <- 1777852800 + 21600 * rows$window + sample(0:21599, nrow(rows), TRUE)  # 2026-05-04, 6 hours
write.csv(rows[c("region", "at", "arm", "forecast", "distance", "vehicle", "minutes")],
          "deliveries.csv", row.names = FALSE, quote = FALSE)

rows$arm <- relevel(factor(rows$arm), "control")
rows$bike <- rows$vehicle == "bike"
rows$van <- rows$vehicle == "van"
rows$n <- 1
means <- aggregate(cbind(minutes, forecast, distance, bike, van) ~ unit + arm + region + window, rows, mean)
means$n <- as.vector(table(rows$unit)[as.character(means$unit)])
adjusted <- minutes ~ arm + forecast + distance + bike + van

by_arm <- function(answer) sapply(c("blue", "green"), function(arm) answer(paste0("arm", arm)), simplify = FALSE)
robust <- function(fit, keys = c("estimate", "std_error", "df", "p_value")) by_arm(function(term)
  list(estimate = coef(fit)[[term]], std_error = fit$std.error[[term]], df = fit$df[[term]],
       p_value = fit$p.value[[term]])[keys])
mixed <- function(fit, ...) by_arm(function(term) {
  row <- summary(fit)$coefficients[term, ]
  list(estimate = row[["Estimate"]], std_error = row[["Std. Error"]], df = row[["df"]],
       row_variance = sigma(fit)^2, ...)
})
exactly <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))

plain <- lmer(update(adjusted, ~ . + (1 | unit)), rows, control = exactly)
per_arm <- lmer(update(adjusted, ~ . + (0 + dummy(arm, "control") | unit) + (0 + dummy(arm, "blue") | unit) +
                         (0 + dummy(arm, "green") | unit)), rows, control = exactly)
levels <- update(per_arm, ~ . + (1 | region))
effects <- update(per_arm, ~ . + (1 + arm | region))
gee <- geeglm(adjusted, data = rows, id = unit, corstr = "exchangeable", control = geese.control(epsilon = 1e-10))

write_json(list(
  cluster = robust(lm_robust(adjusted, rows, clusters = unit)),
  wls = robust(lm_robust(adjusted, means, weights = n), c("estimate", "std_error")),
  `unit-adjusted` = robust(lm_robust(update(adjusted, ~ . + region + factor(window %% 4) + factor(window %/% 28)), means)),
  unit = by_arm(function(term) {
    test <- with(means, t.test(minutes[paste0("arm", arm) == term], minutes[arm == "control"]))
    list(estimate = -diff(test$estimate)[[1]], std_error = test$stderr, df = test$parameter[[1]], p_value = test$p.value)
  }),
  gee = by_arm(function(term) list(estimate = coef(gee)[[term]], std_error = summary(gee)$coefficients[term, "Std.err"],
                                   icc = gee$geese$alpha[[1]])),
  mlm = mixed(plain, unit_variance = VarCorr(plain)$unit[1]),
  richest = mixed(effects),
  criteria = sapply(list(plain, per_arm, levels, effects), REMLcrit),
  effect_spreads = unname(attr(VarCorr(effects)$region, "stddev")[-1]),
  versions = sapply(c("estimatr", "lmerTest", "lme4", "geepack"), function(name) as.character(packageVersion(name)), simplify = FALSE)
), "switchback_answers.json", auto_unbox = TRUE, digits = NA, pretty = TRUE)

# Writes the synthetic tables in this folder, and R's answers for them.
# Needs Debian's r-cran-estimatr, r-cran-clubsandwich, r-cran-survey and r-cran-jsonlite.
# Run from this folder: Rscript make_answers.R
suppressMessages({ library(estimatr); library(clubSandwich); library(survey); library(jsonlite) })
set.seed(1)

saved <- function(table, name) {
  write.csv(table, name, row.names = FALSE, na = "", quote = FALSE)
  table$arm <- relevel(factor(table$arm), "control")
  table
}

make_users <- function(n, shares) {
  arm <- sample(rep(c("control", "blue", "green"), n * shares))
  before <- round(rlnorm(n, 3, 0.7), 2)
  country <- sample(c("DE", "NA", "US"), n, TRUE, c(0.2, 0.3, 0.5))
  age <- round(rnorm(n, 40, 10))
  orders <- rpois(n, before / 15)
  spend <- round(rgamma(n, 3 * orders, 3 / (10 + age / 4)) * (1 + 0.2 * (arm == "blue")), 2)
  score <- round(before * (1 + 0.3 * (arm == "green")) / 5 + 2 * (country == "US") + rnorm(n), 3)
  age[runif(n) < 0.2] <- NA
  data.frame(user = seq_len(n), arm, before, age, country, orders, spend, score)
}

make_stores <- function(sizes) {
  store <- rep(seq_along(sizes), sizes)
  arm <- sample(rep(c("control", "blue"), length(sizes) / 2))[store]
  data.frame(store, arm, value = round(10 + rnorm(length(sizes))[store] + rnorm(length(store)), 2))
}

users <- saved(make_users(450, c(0.4, 0.4, 0.2)), "users.csv")
many <- saved(make_users(3000, c(0.7, 0.2, 0.1)), "many_users.csv")
even <- saved(make_stores(sample(15:35, 24, TRUE)), "even_stores.csv")
uneven <- saved(make_stores(ceiling(rlnorm(24, 2.5, 1.2))), "uneven_stores.csv")

by_arm <- function(answer) sapply(c("blue", "green"), answer, simplify = FALSE)

welch <- function(y, arm, table = users, scale = 1) {
  test <- t.test(y[table$arm == arm] / scale, y[table$arm == "control"] / scale)
  list(estimate = -unname(diff(test$estimate)), std_error = test$stderr, df = unname(test$parameter),
       p_value = test$p.value, ci_low = test$conf.int[1], ci_high = test$conf.int[2])
}

lin <- function(outcome, covariates, table) {
  table$age_blank <- as.numeric(is.na(table$age))
  table$age[is.na(table$age)] <- mean(table$age, na.rm = TRUE)
  fit <- lm_lin(reformulate("arm", outcome), covariates, data = table)
  by_arm(function(arm) list(
    estimate = unname(coef(fit)[paste0("arm", arm)]),
    std_error = unname(fit$std.error[paste0("arm", arm)]),
    control_value = unname(coef(fit)[1])))
}

delta <- function(arm, table) {
  ratio <- function(label)
    svyratio(~spend, ~orders, svydesign(~1, weights = ~1, data = table[table$arm == label, ]))
  list(estimate = unname(coef(ratio(arm)) - coef(ratio("control"))),
       std_error = unname(sqrt(SE(ratio(arm))^2 + SE(ratio("control"))^2)))
}

# Each arm's ratio of regression-calibrated totals, at the covariate's overall mean.
calibrated_ratio <- function(arm) {
  ratio <- function(label) {
    design <- svydesign(~1, weights = ~1, data = many[many$arm == label, ])
    svyratio(~spend, ~orders, calibrate(design, ~before, c(nrow(many), sum(many$before))))
  }
  list(estimate = unname(coef(ratio(arm)) - coef(ratio("control"))),
       std_error = unname(sqrt(SE(ratio(arm))^2 + SE(ratio("control"))^2)))
}

linearized <- function(arm) {
  ratio <- with(users[users$arm == "control", ], sum(spend) / sum(orders))
  welch(users$spend - ratio * users$orders, arm, scale = mean(users$orders[users$arm == arm]))
}

# Hall's transformation, inverted by search.
hall <- function(arm) {
  test <- welch(many$spend, arm, many)
  pair <- many[many$arm %in% c(arm, "control"), ]
  residual <- pair$spend - ave(pair$spend, pair$arm)
  n1 <- sum(pair$arm == arm); n0 <- sum(pair$arm == "control")
  g <- mean(residual^3) * (1 / n1^2 - 1 / n0^2) / (mean(residual^2) * (1 / n1 + 1 / n0))^1.5
  score <- function(effect) {
    t <- (test$estimate - effect) / test$std_error
    t + g * t^2 / 3 + g^2 * t^3 / 27 + g / 6
  }
  end <- function(level) uniroot(function(e) score(e) - qt(level, test$df), c(-50, 50), tol = 1e-13)$root
  modifyList(test, list(p_value = 2 * pt(-abs(score(0)), test$df), ci_low = end(0.975), ci_high = end(0.025)))
}

# Fieller's interval: the lifts that a t-test of treated - (1 + lift) * control does not reject.
fieller <- function(arm) {
  df <- welch(users$spend, arm)$df
  spend <- split(users$spend, users$arm)
  t_at <- function(lift) t.test(spend[[arm]], (1 + lift) * spend$control)$statistic
  end <- function(level) uniroot(function(lift) t_at(lift) - qt(level, df), c(-0.9, 5), tol = 1e-13)$root
  list(lift_low = end(0.975), lift_high = end(0.025))
}

# Bell and McCaffrey's df from full matrices, if the rows of a store have the correlation rho.
bell_mccaffrey <- function(table, rho) {
  x <- model.matrix(~arm, table)
  bread <- solve(crossprod(x))
  residual_maker <- diag(nrow(x)) - x %*% bread %*% t(x)
  g <- sapply(split(seq_len(nrow(x)), table$store), function(rows) {
    block <- eigen(residual_maker[rows, rows, drop = FALSE], symmetric = TRUE)
    root <- block$vectors %*% (t(block$vectors) / sqrt(block$values))
    residual_maker[, rows, drop = FALSE] %*% root %*% x[rows, , drop = FALSE] %*% bread[, 2]
  })
  covariance <- rho * outer(table$store, table$store, "==") + (1 - rho) * diag(nrow(x))
  values <- eigen(t(g) %*% covariance %*% g, symmetric = TRUE)$values
  sum(values)^2 / sum(values^2)
}

cr2 <- function(table) {
  fit <- lm_robust(value ~ arm, table, clusters = store)
  sandwich <- coef_test(lm(value ~ arm, table), "CR2", cluster = table$store)
  stopifnot(all.equal(sandwich$SE[2], unname(fit$std.error[2])),
            all.equal(bell_mccaffrey(table, 0), unname(fit$df[2])))
  list(estimate = unname(coef(fit)[2]), std_error = unname(fit$std.error[2]), df = unname(fit$df[2]),
       p_value = unname(fit$p.value[2]), ci_low = unname(fit$conf.low[2]), ci_high = unname(fit$conf.high[2]),
       df_if_correlated = bell_mccaffrey(table, 1))
}

cuped_score <- resid(lm(score ~ before + country, users))
p_values <- c(0.03, 0.0004, 0.2, 0.011, 0.011, 0.9, 0.049)
split_test <- chisq.test(table(users$arm)[c("control", "blue", "green")], p = c(0.35, 0.4, 0.25))

write_json(list(
  welch = by_arm(function(arm) welch(users$spend, arm)),
  cuped = by_arm(function(arm) welch(cuped_score, arm)),
  linearized = by_arm(linearized),
  delta = by_arm(function(arm) delta(arm, users)),
  fieller = by_arm(fieller),
  hall = by_arm(hall),
  lin = lin("score", ~before + age + age_blank + country, users),
  lin_many = lin("spend", ~before + age + age_blank + country, many),
  post_stratified = lin("score", ~country, many),
  calibrated_ratio = by_arm(calibrated_ratio),
  even_stores = cr2(even),
  uneven_stores = cr2(uneven),
  corrections = list(p_values = p_values, holm = p.adjust(p_values, "holm"), bh = p.adjust(p_values, "BH")),
  sample_ratio = list(p_value = split_test$p.value, df = unname(split_test$parameter)),
  versions = list(R = as.character(getRversion()), estimatr = as.character(packageVersion("estimatr")),
                  survey = as.character(packageVersion("survey")))
), "answers.json", auto_unbox = TRUE, digits = NA, pretty = TRUE)

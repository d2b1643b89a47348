# Writes stores.csv (synthetic) and factorial_answers.json. Run it in this folder.
library(estimatr)
set.seed(4)

cells <- expand.grid(a = c("a0", "a1"), b = c("b0", "b1", "b2"), c = c("c0", "c1"))
stores <- cells[sample(rep(1:12, 9:20)), ]
n <- nrow(stores)
stores$store <- seq_len(n)
stores$before <- round(rnorm(n), 2)
stores$city <- sample(c("east", "north", "west"), n, replace = TRUE)
stores$level <- with(stores, 5 + (a == "a1") * (1 + (b == "b2")) + before + rnorm(n) * (1 + (c == "c1")))
rows <- stores[rep(seq_len(n), 1 + rpois(n, 2)), ]
rows$y <- round(rows$level + rnorm(nrow(rows)), 2)
rows$first <- as.integer(!duplicated(rows$store))
write.csv(rows[names(rows) != "level"], "stores.csv", row.names = FALSE, quote = FALSE)
one <- rows[rows$first == 1, ]

figures <- function(model) {
  kept <- grep("^(a|b|c)(a|b|c)[0-9]", names(coef(model)))
  list(estimate = unname(coef(model)[kept]), std_error = unname(model$std.error[kept]))
}
centred <- transform(one, before = before - mean(before))
policy <- lm_robust(y ~ a * b + c + before, centred)
top <- predict(policy, data.frame(a = "a1", b = "b2", c = "c0", before = 0), se.fit = TRUE)
answers <- list(
  hc2 = figures(lm_robust(y ~ a * b + c + before + city, one)),
  cr2 = c(
    figures(lm_robust(y ~ a + b + c, rows, clusters = store)),
    list(df = unname(lm_robust(y ~ a + b + c, rows, clusters = store)$df[-1]))
  ),
  policy = list(value = unname(top$fit), std_error = unname(top$se.fit)),
  lack_of_fit = as.list(anova(lm(y ~ a + b + c, one), lm(y ~ a * b * c, one))[2, c("Df", "F")])
)
jsonlite::write_json(answers, "factorial_answers.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)

# Generates seeded formulas, and records what R fits for each.
# Run it in this directory with `Rscript record.R`. It needs lme4.
library(splines)
set.seed(1)

simulate_rows <- function(n, lower, upper) {
  data.frame(
    y = round(rnorm(n, 8), 2), x = round(runif(n, lower, upper), 2), z = round(runif(n, 1, 3), 2),
    k = sample(1:4, n, TRUE), b = runif(n) < 0.5, d = runif(n) < 0.5,
    g = sample(c("p", "q", "r"), n, TRUE), h = sample(c("u", "v"), n, TRUE),
    id = sample(letters[1:5], n, TRUE)
  )
}
rows <- simulate_rows(400, 1, 9)
new_rows <- simulate_rows(4, 2, 8)
new_rows$x[3:4] <- c(0.5, 12) # outside the fitted range
write.csv(rows, "rows.csv", row.names = FALSE, quote = FALSE)
write.csv(new_rows, "new_rows.csv", row.names = FALSE, quote = FALSE)

choose_item <- function(items) items[[sample.int(length(items), 1)]]

generate_terms <- function(depth, factors) {
  if (depth == 0 || runif(1) < 0.15) return(choose_item(factors))
  operator <- choose_item(c(" + ", " + ", " + ", " - ", " * ", ":", ":", " / ", " %in% ", "^"))
  left <- generate_terms(depth - 1, factors)
  if (operator == "^") return(sprintf("(%s + %s)^2", left, choose_item(factors)))
  right <- generate_terms(depth - 1, factors)
  if (operator %in% c(" + ", " - ") && runif(1) < 0.12) right <- choose_item(c("0", "1", "-1"))
  sprintf(choose_item(c("%s%s%s", "%s%s%s", "(%s%s%s)")), left, operator, right)
}

add_options <- function(terms) {
  paste0(
    choose_item(c("", "", "", "0 + ", "-1 + ", "1 + ")), terms,
    choose_item(c("", "", "", "", " - 1", " + 0", " + offset(z)", " + offset(log(x))"))
  )
}

generate_interactions <- function() {
  generate_product <- function() {
    paste(sample(c("x", "z", "b", "g", "h"), choose_item(c(1, 2, 2, 3))), collapse = ":")
  }
  paste(replicate(choose_item(2:3), generate_product()), collapse = " + ")
}

# `options` is in positional order. A random prefix is positional, and the rest are shuffled.
format_call <- function(name, options, positional_limit) {
  positional_count <- choose_item(0:positional_limit)
  is_named <- seq_along(options) > positional_count
  named <- sprintf("%s = %s", names(options), options)[is_named]
  arguments <- c(choose_item(c("x", "x", "x = x")), options[!is_named])
  # R's predict fails unless x is the first argument.
  for (option in named) arguments <- append(arguments, option, choose_item(seq_along(arguments)))
  sprintf("%s(%s)", name, paste(arguments, collapse = ", "))
}

generate_basis <- function() {
  generate_flag <- function() choose_item(c("TRUE", "FALSE", "T", "F"))
  name <- choose_item(c("bs", "bs", "ns", "ns", "poly", "scale"))
  if (name == "poly") return(format_call(name, c(degree = choose_item(1:4), raw = generate_flag()), 1))
  if (name == "scale") {
    options <- c(center = choose_item(c(generate_flag(), "3")), scale = choose_item(c(generate_flag(), "2")))
    return(format_call(name, options, 2))
  }
  knots <- sprintf("c(%s)", paste(sample(c(3, 4.5, 6, 7), choose_item(1:3)), collapse = ", "))
  size <- if (runif(1) < 0.5) c(df = choose_item(4:6)) else c(knots = knots)
  options <- c(
    size,
    if (name == "bs" && runif(1) < 0.6) c(degree = choose_item(1:3)),
    if (runif(1) < 0.3) c(intercept = choose_item(c("TRUE", "FALSE"))),
    if (runif(1) < 0.4) c(Boundary.knots = choose_item(c("c(0, 13)", "c(2, 8)")))
  )
  format_call(name, options, as.integer(names(size) == "df"))
}

generate_number <- function(depth) {
  if (depth == 0) return(choose_item(c("x", "z", "k", "b", "2", "pi")))
  template <- choose_item(c(
    "%s + %s", "%s - %s", "%s * %s", "-z^2 + %s / z * %s", "(%s - %s)^2", "pmin(%s, %s)",
    "pmax(%s, %s)", "ifelse(x > 4 & !d, %s, %s)", "2^z^0.5 * %s + %s"
  ))
  sprintf(template, generate_number(depth - 1), generate_number(depth - 1))
}

generate_condition <- function(depth) {
  if (depth == 0) {
    return(choose_item(c("b", "d", "k > 1", "k != 3", "x + z < 7", "g == 'q'", "b == TRUE", "2 <= z")))
  }
  template <- choose_item(c("%s & %s", "%s | %s", "!%s & %s", "%s | !%s", "!(%s | %s)", "(%s & %s) == d"))
  sprintf(template, generate_condition(choose_item(0:(depth - 1))), generate_condition(depth - 1))
}

place_factor <- function(source) {
  sprintf(choose_item(c("%s", "0 + %s", "%s * h", "%s:h", "0 + %s:h", "z:%s")), source)
}

spellings <- c(
  "factor(k)", "as.factor(k)", "factor(k, levels = c(4, 2, 3, 1))", "factor(b)", "factor(x > 5)",
  "relevel(factor(g), ref = 'q')", "relevel(factor(k), '3')", "C(factor(g), contr.sum)", "I(x^2)",
  "sin(2 * pi * x / 12)", "log1p(x)", "log(x, 2)", "log(x, base = 10)", "ceiling(x)", "round(x)",
  "trunc(x - 5)", "asin(sqrt(z / 4))", "I(k > 1 & k < 4)", "I(!b)", "I(!k > 2)", "I('q' == g)",
  "ifelse(x > 3, sqrt(abs(x - 3)), 0)", "ifelse(k > 1, log(k - 1), -1)", "ifelse(k > 2, b, d)",
  "ifelse(b, 1, 0)", "ns(x)", "bs(x)", "bs(x, knots = 5)", "bs(x, df = 5, c(3, 6))", "I(+b)",
  "bs(x, knots = c(6, 3), degree = 1)", "bs(x, degree = 2, 4)", "poly(x, 2)", "b", "I(b)"
)
variables <- c("x", "z", "b", "d", "g", "h", "factor(k)", "I(x > 5)", "poly(z, 2)")
formulas <- unique(c(
  paste("y ~", replicate(350, add_options(generate_terms(choose_item(1:3), variables)))),
  paste("y ~", replicate(120, add_options(generate_interactions()))),
  paste("y ~", replicate(140, place_factor(generate_basis()))),
  paste("y ~", replicate(50, place_factor(sprintf("I(x + %s)", generate_number(2))))),
  paste("y ~", replicate(70, place_factor(sprintf("I(%s)", generate_condition(2))))),
  paste("y ~", c(spellings, paste("0 +", spellings))),
  paste("y ~", c(".", "0 + .", ". - g", "(. - id - g - k)^2", ". - id + x:b", "x + offset(z) + offset(z)")),
  paste(c("log(y)", "y^2", "I(y - x)", "y - x", "y / z", "scale(y)", "log(y, 2)"), "~ g + z")
))

format_numbers <- function(values) paste(signif(values, 9), collapse = " ")

# A column space is identified by its rank and by the projection of the outcome onto it.
record_model <- function(formula) {
  model <- tryCatch(suppressWarnings(lm(as.formula(formula), rows)), error = function(e) NULL)
  if (is.null(model) || model$rank == 0) return(NULL)
  messages <- character()
  # R cannot predict from some calls that it fits, such as scale(x, 3, 2).
  predict_rows <- function() tryCatch(predict(model, new_rows), error = function(e) numeric())
  predictions <- withCallingHandlers(predict_rows(), warning = function(w) {
    messages <<- c(messages, conditionMessage(w))
    invokeRestart("muffleWarning")
  })
  data.frame(
    formula, rank = model$rank, columns = length(coef(model)),
    rss = format_numbers(deviance(model)), predictions = format_numbers(predictions),
    warns = any(grepl("beyond boundary knots", messages))
  )
}
write.csv(do.call(rbind, lapply(formulas, record_model)), "models.csv", row.names = FALSE)

record_group_term <- function(formula) {
  control <- lme4::lmerControl(check.nobs.vs.nRE = "ignore")
  Z <- t(as.matrix(lme4::lFormula(as.formula(formula), rows, control = control)$reTrms$Zt))
  projection <- lm.fit(Z, rows$y)
  data.frame(formula, rank = projection$rank, rss = format_numbers(sum(projection$residuals^2)))
}
effects <- c("b", "0 + b", "b - 1", "0 + b:x", "b:x", "0 + b:d", "b * x", "0 + I(k > 2)", "0 + h", "x")
group_formulas <- c(
  sprintf("y ~ (%s | id)", effects), sprintf("y ~ (%s || id)", c("x", "x + z", "b", "0 + b")),
  "y ~ (0 + b | id/h)", "y ~ (1 | id:h)", "y ~ (1 | k)", "y ~ (1 | id) + (0 + b | g)"
)
write.csv(do.call(rbind, lapply(group_formulas, record_group_term)), "groups.csv", row.names = FALSE)

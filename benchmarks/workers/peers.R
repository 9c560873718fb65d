# Time one R task: read request.json in the working directory, and write response.json.
# A task takes a job and its data frame. Samplers return their coefficients and scales as a
# function that gives a (draw, chain, parameter) array, so that extracting them is not timed.

read_frame <- function(job) {
  names <- jsonlite::fromJSON(file.path(job$directory, "columns.json"))
  path <- file.path(job$directory, "columns.f64")
  values <- readBin(path, "double", file.size(path) / 8)
  frame <- as.data.frame(matrix(values, ncol = length(names), dimnames = list(NULL, names)))
  transform(frame, g = factor(g), h = factor(h))
}

# rstanarm with its fastest settings: QR = TRUE, and no predictive draws, which cost O(rows) each.
# With normal errors stan_glm works on sufficient statistics, and is faster than stan_lm.
create_rstanarm_task <- function(name, ...) {
  function(job, frame) {
    fit <- getExportedValue("rstanarm", name)(
      as.formula(job$formula), data = frame, QR = TRUE, chains = job$chains, cores = job$cores,
      warmup = 1000, iter = 1000 + job$draws, seed = 1, refresh = 0, ...
    )
    function() {
      draws <- as.array(fit)
      draws[, , !startsWith(dimnames(draws)[[3]], "s("), drop = FALSE]
    }
  }
}

tasks <- list(
  fit_stan_glm = create_rstanarm_task("stan_glm", mean_PPD = FALSE),
  fit_stan_gamm4 = create_rstanarm_task("stan_gamm4"),

  # Chains start at the least-squares fit, so a short burn-in is enough. On small data, forking
  # would cost more than the second core saves.
  fit_gibbs = function(job, frame) {
    run_chain <- function(seed) {
      MCMCpack::MCMCregress(
        as.formula(job$formula), frame, burnin = 50, mcmc = job$draws, seed = seed
      )
    }
    cores <- if (nrow(frame) > 1000) job$cores else 1
    chains <- parallel::mclapply(seq_len(job$chains), run_chain, mc.cores = cores)
    function() aperm(simplify2array(lapply(chains, unclass)), c(1, 3, 2))
  },

  estimate_lmer = function(job, frame) lme4::lmer(as.formula(job$formula), frame),

  # g = n and a beta-binomial(1, 1) prior over models, as in the stanreg task.
  select = function(job, frame) {
    columns <- frame[all.vars(as.formula(job$formula))]
    coef(BMS::bms(columns, mcmc = "enumerate", g = "UIP", mprior = "random", user.int = FALSE))
  }
)

request <- jsonlite::fromJSON("request.json")
task <- tasks[[request$task]]
if (startsWith(request$task, "fit_stan")) suppressMessages(library(rstanarm))
if (!is.null(request$warm_up)) invisible(task(request$warm_up, read_frame(request$warm_up)))
frame <- read_frame(request$job)

times <- numeric()
while (length(times) < request$repeats && sum(times) < request$repeat_seconds) {
  invisible(gc())
  file.create("timing")
  start <- Sys.time()
  result <- task(request$job, frame)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  unlink("timing")
}

response <- list(times = I(times))
if (is.function(result)) {
  compute_min_ess <- function(draws) min(posterior::ess_bulk(draws), posterior::ess_tail(draws))
  response$ess <- min(apply(result(), 3, compute_min_ess))
}
jsonlite::write_json(response, "response.json", auto_unbox = TRUE, digits = NA)

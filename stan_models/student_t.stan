// Linear regression with Student-t errors and any of: group effects, penalized smooths, a model for
// the error scale, a prior on g. A part that is absent has size zero.
//
//   y[i] ~ Student-t(nu, X[i] (beta, b) + Z[i] u[group[i]], sigma exp(V[i] gamma))
//   u[j] ~ N(0, Sigma_u)   the effects of the largest grouping factor, correlated within a group
//   b, gamma               blocks of effects, each N(0, sd^2) or correlated with adjacent blocks
//   P (beta - beta0) ~ N(0, I), or N(0, g sigma^2 I) for a g-prior
//   sd ~ half-t,  correlations ~ LKJ(1),  sigma ~ inverse-gamma or half-t,  g fixed or learned
//   nu ~ Gamma(2, 0.1) truncated to nu > 1, or fixed
//
// Change of variables. NUTS samples w, z and z_u, which are close to standard normal. The
// unconstrained hyperparameters theta are linear in w, and coefficients.stanfunctions maps z to
// beta, b and gamma. z_u standardizes u by its posterior under normal errors with row_weight. That
// needs the residuals, so `model` computes u, and `generated quantities` repeats it once per draw.
functions {
#include include/hyperparameters.stanfunctions
#include include/coefficients.stanfunctions
#include include/group_effects.stanfunctions

  /** The density of student_t(nu, 0, sigma), up to a constant, in vectorized operations. */
  real centered_student_t_lpdf(vector x, real nu, real sigma) {
    real spread = nu * square(sigma);
    real log_sum;   // of 1 + x^2 / spread
    if (nu < 1e4) {   // log is several times faster than log1p, but nu multiplies its rounding error
      int N = rows(x);
      vector[N] spreads = rep_vector(spread, N);   // adding a scalar has a slower gradient
      log_sum = sum(log(fma(x, x, spreads))) - N * log(spread);
    } else {
      log_sum = sum(log1p(square(x) / spread));
    }
    return -rows(x) * (lbeta(0.5, nu / 2) + log(spread) / 2) - (nu + 1) / 2 * log_sum;
  }
}
data {
#include include/mixed_model.standata

  real<lower=0> nu_lower_bound;                // nu = nu_lower_bound + exp(theta[H - 1])
  vector<lower=0>[grouped_row_count] row_weight;
}
transformed data {
  int K = q + block_count;   // effects that have an SD
  matrix[N, p + r + 1] residual_matrix = append_col(-X, y);
  vector[p] prior_information = zeros_vector(p);
  vector[p] prior_score = zeros_vector(p);
  if (prior_rank > 0) {
    prior_information = columns_dot_self(prior_factor)';
    prior_score = prior_factor' * prior_target;
  }
  array[grouped_row_count] int group;
  for (j in 1:J) {
    for (i in group_start[j]:(group_start[j + 1] - 1)) group[i] = j;
  }
  array[q] vector[grouped_row_count] weighted_Z;
  for (k in 1:q) weighted_Z[k] = row_weight .* Z[k];
  array[q, q] vector[grouped_row_count] products = multiply_pairs(weighted_Z, Z, grouped_row_count);
  array[q, q] vector[J] product_sums = sum_products(products, group_start);
}
parameters {
  vector[S] w;
  vector[p + r + v] z;
  array[q] vector[J] z_u;
}
transformed parameters {
  vector[H] theta = theta_center;
  vector[p] beta;
  vector[r + v] effects;   // b, then gamma
  if (S > 0) theta += theta_scale * w;
  {
    vector[K + 2] variances = ones_vector(K + 2);
    for (k in 1:(K + 1)) variances[k + 1] = exp(2 * theta[k]);
    vector[p + r + v] inverse_noise = inv(noise_shares * variances);
    if (block_count > 0) {
      effects = transform_effects_jacobian(
        z[(p + 1):],
        build_precision_factor(theta[2:(K + 1)], theta[(K + 2):(K + 1 + pair_count)], pair),
        inverse_noise[(p + 1):], effect_information, effect_score, effect_coupling,
        block_start, first_correlated_block);
    }
    beta = transform_beta_jacobian(
      z[1:p], effects[1:r], inverse_noise[1:p],
      prior_scales_with_sigma ? exp(theta[H]) * variances[2] : 1,
      beta_information, beta_score, beta_coupling, prior_information, prior_score);
  }
}
model {
  real log_sigma = theta[1];
  vector[K] log_sds = theta[2:(K + 1)];
  vector[pair_count] atanh_partial = theta[(K + 2):(K + 1 + pair_count)];
  real log_g = theta[H];
  real sigma = exp(log_sigma);
  real nu = nu_lower_bound + exp(theta[H - 1]);
  // M' M is the precision of the K effects. Its first q rows and columns are Sigma_u^-1.
  matrix[K, K] M = build_precision_factor(log_sds, atanh_partial, pair);

  // Priors
  log_sigma ~ log_inverse_gamma(sigma_df, sigma_sum_squares);
  target += compute_half_t_log_kernel(sigma, sigma_half_t_df, sigma_half_t_inverse_scale);
  log_sds ~ log_half_t(sd_df, sd_inverse_scale);
  atanh_partial ~ atanh_symmetric_beta(partial_shape);
  log_g ~ log_g_hyperprior(g_prior);
  target += log(nu) - 0.1 * nu + theta[H - 1];   // Gamma(2, 0.1), and the Jacobian
  effects ~ effect_blocks(M, block_start, first_correlated_block);
  if (prior_rank > 0) {
    real prior_sd = prior_scales_with_sigma ? exp(log_g / 2) * sigma : 1;
    prior_target ~ normal(prior_factor * beta, prior_sd);
  }

  // The group effects and their prior
  vector[N] residual = compute_residuals(residual_matrix, beta, effects[1:r]);
  vector[variance_row_count] inverse_scale = compute_inverse_scales(V, effects[(r + 1):(r + v)]);
  if (q > 0) {
    array[q, q + 1] vector[J] F = factorize_groups(
      residual, inverse_scale, sigma, M, weighted_Z, products, product_sums, group_start);
    array[q] vector[J] u = transform_group_effects(z_u, F, sigma);
    target += compute_log_volume(F, log_sigma, group_multiplicity);   // the Jacobian
    u ~ group_effects(M);
    for (k in 1:q) residual -= Z[k] .* copy_to_soa(u[k])[group];
  }

  // Likelihood. The logs of inverse_scale sum to zero, so rescaling needs no Jacobian.
  if (v > 0) residual = residual .* inverse_scale;
  residual ~ centered_student_t(nu, sigma);
}
generated quantities {
  array[q] vector[J] u;
  if (q > 0) {
    u = transform_group_effects(z_u, factorize_groups(
      compute_residuals(residual_matrix, beta, effects[1:r]),
      compute_inverse_scales(V, effects[(r + 1):(r + v)]), exp(theta[1]),
      build_precision_factor(theta[2:(K + 1)], theta[(K + 2):(K + 1 + pair_count)], pair),
      weighted_Z, products, product_sums, group_start), exp(theta[1]));
  }
}

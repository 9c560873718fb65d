// Linear regression with normal errors and any of: group effects, penalized smooths, a model for
// the error SD, a half-t prior on sigma, a prior on g. A part that is absent has size zero.
//
//   y[i] ~ N(X[i] (beta, b) + Z[i] u[group[i]], (sigma exp(V[i] gamma))^2)
//   u[j] ~ N(0, Sigma_u)   the effects of the largest grouping factor, correlated within a group
//   b, gamma               blocks of effects, each N(0, sd^2) or correlated with adjacent blocks
//   P (beta - beta0) ~ N(0, I), or N(0, g sigma^2 I) for a g-prior
//   sd ~ half-t,  correlations ~ LKJ(1),  sigma ~ inverse-gamma or half-t,  g fixed or learned
//
// u is integrated out. The rows may be any that have the same sums of squares and products as the
// observations.
//
// Change of variables. NUTS samples w and z, which are close to standard normal. The unconstrained
// hyperparameters theta are linear in w. coefficients.stanfunctions maps z to beta, b and gamma.
functions {
#include include/hyperparameters.stanfunctions
#include include/coefficients.stanfunctions
#include include/group_effects.stanfunctions
}
data {
#include include/mixed_model.standata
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
  array[grouped_row_count] int row
    = linspaced_int_array(grouped_row_count, 1, max(grouped_row_count, 1));
  array[q, q] vector[grouped_row_count] products = multiply_pairs(Z, Z, grouped_row_count);
  array[q, q] vector[J] product_sums = sum_products(products, group_start);
}
parameters {
  vector[S] w;
  vector[p + r + v] z;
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
  // M' M is the precision of the K effects. Its first q rows and columns are Sigma_u^-1.
  matrix[K, K] M = build_precision_factor(log_sds, atanh_partial, pair);

  // Priors
  log_sigma ~ log_inverse_gamma(sigma_df, sigma_sum_squares);
  target += compute_half_t_log_kernel(sigma, sigma_half_t_df, sigma_half_t_inverse_scale);
  log_sds ~ log_half_t(sd_df, sd_inverse_scale);
  atanh_partial ~ atanh_symmetric_beta(partial_shape);
  log_g ~ log_g_hyperprior(g_prior);
  effects ~ effect_blocks(M, block_start, first_correlated_block);
  if (prior_rank > 0) {
    real prior_sd = prior_scales_with_sigma ? exp(log_g / 2) * sigma : 1;
    prior_target ~ normal(prior_factor * beta, prior_sd);
  }

  // Likelihood: its value at u = 0, times the factor that integrating over u contributes
  real sum_of_squares;
  if (v > 0) {
    // The long vectors are declared without a function call, before which stanc would fill them.
    vector[p + r + 1] coefficients = stack_coefficients(beta, effects[1:r]);
    vector[v] gamma = copy_to_soa(effects[(r + 1):(r + v)]);
    vector[N] residual = residual_matrix * coefficients;
    vector[N] inverse_scale = exp(V * -gamma);   // sigma over each row's scale
    sum_of_squares = dot_self(fma(residual, inverse_scale, 0));   // faster than .*
    if (q > 0) {
      target += integrate_group_effects(
        factorize_groups(residual, inverse_scale, sigma, M, Z, products, product_sums, group_start),
        log_sigma, M, group_multiplicity);
    }
  } else {
    vector[N] compressed = compute_residuals(residual_matrix, beta, effects);
    sum_of_squares = dot_self(compressed);
    if (q > 0) {
      target += integrate_group_effects(
        factorize_compressed_groups(compressed, sigma, M, Z, product_sums, row, group_start),
        log_sigma, M, group_multiplicity);
    }
  }
  target += -n * log_sigma - 0.5 * sum_of_squares / square(sigma);
}

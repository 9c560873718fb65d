// Linear regression with normal errors and several large grouping factors, crossed or nested.
//
//   y[i] ~ N(X[i] (beta, b) + S[i] c + Z[i] u[group[i]], sigma^2)
//   c      the effects of the other large factors, whose design matrix S is sparse
//
// The priors, and u, beta and b, are those of extended.stan. The likelihood needs S only through
// S' S and its products with the other columns, so a gradient's cost is proportional to the number
// of pairs of levels that occur together.
//
// Change of variables. c is built last, from z_c and its normal approximation given all else. That
// treats the levels as independent, so z_c is first stretched in the directions where they are not.
functions {
#include include/hyperparameters.stanfunctions
#include include/coefficients.stanfunctions
#include include/group_effects.stanfunctions
#include include/sparse_effects.stanfunctions
}
data {
#include include/mixed_model.standata

  // The factors of c. Their blocks are the last ones, and have size zero in block_start.
  int<lower=1> factor_count;
  array[factor_count] int level_count;
  array[factor_count + 1] int factor_start;    // the index in M of each one's first effect
  int<lower=1> C;                              // size of c, ordered by factor, term and level
  matrix[C, p + r + 1] S_residual;             // S' [-X y]

  // S' S, and the grouped rows of S, in compressed sparse row form
  int<lower=1> gram_size;
  vector[gram_size] gram_values;
  array[gram_size] int gram_columns;
  array[C + 1] int gram_start;
  int<lower=1> S_size;
  vector[S_size] S_values;
  array[S_size] int S_columns;
  array[grouped_row_count + 1] int S_start;

  // The normal approximation to the likelihood of c
  int<lower=1> max_term_count;
  array[max_term_count] vector[C] c_information;   // with each term of the same level
  matrix[C, p + r + 1] c_score;                // multiplies (beta, b, 1)
  int<lower=1> direction_count;
  matrix[C, direction_count] directions;       // orthonormal
  vector[direction_count] stretch;
}
transformed data {
  int K = q + block_count;   // effects that have an SD
  int dense_K = factor_start[1] - 1;
  matrix[direction_count, C] stretch_matrix = diag_pre_multiply(stretch - 1, directions');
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
  vector[p + r] z;
  vector[C] z_c;
}
transformed parameters {
  vector[H] theta = theta_center;
  vector[p] beta;
  vector[r] effects;   // b
  vector[C] c;
  if (S > 0) theta += theta_scale * w;
  {
    vector[K + 2] variances = ones_vector(K + 2);
    for (k in 1:(K + 1)) variances[k + 1] = exp(2 * theta[k]);
    vector[p + r] inverse_noise = inv(noise_shares * variances);
    matrix[K, K] M = build_precision_factor(theta[2:(K + 1)], theta[(K + 2):(K + 1 + pair_count)],
                                            pair);
    if (r > 0) {
      effects = transform_effects_jacobian(
        z[(p + 1):], M[1:dense_K, 1:dense_K],
        inverse_noise[(p + 1):], effect_information, effect_score, effect_coupling,
        block_start, first_correlated_block[1:(dense_K - q)]);
    }
    beta = transform_beta_jacobian(
      z[1:p], effects, inverse_noise[1:p],
      prior_scales_with_sigma ? exp(theta[H]) * variances[2] : 1,
      beta_information, beta_score, beta_coupling, prior_information, prior_score);
    c = transform_sparse_effects_jacobian(
      z_c + directions * (stretch_matrix * z_c), compute_residuals(c_score, beta, effects),
      theta[1], M, c_information, level_count, factor_start);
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
  effects ~ effect_blocks(M[1:dense_K, 1:dense_K], block_start,
                          first_correlated_block[1:(dense_K - q)]);
  c ~ sparse_effects(M, level_count, factor_start);
  if (prior_rank > 0) {
    real prior_sd = prior_scales_with_sigma ? exp(log_g / 2) * sigma : 1;
    prior_target ~ normal(prior_factor * beta, prior_sd);
  }

  // Likelihood: its value at u = 0, times the factor that integrating over u contributes
  vector[N] residual = compute_residuals(residual_matrix, beta, effects);
  vector[C] gram_c = csr_matrix_times_vector(C, C, gram_values, gram_columns, gram_start, c);
  real sum_of_squares = dot_self(residual)
                        + dot_product(c, gram_c - 2 * compute_residuals(S_residual, beta, effects));
  target += -n * log_sigma - 0.5 * sum_of_squares / square(sigma);
  vector[grouped_row_count] grouped_residual
    = residual[1:grouped_row_count]
      - csr_matrix_times_vector(grouped_row_count, C, S_values, S_columns, S_start, c);
  target += integrate_group_effects(
    factorize_compressed_groups(grouped_residual, sigma, M, Z, product_sums, row, group_start),
    log_sigma, M, group_multiplicity);
}

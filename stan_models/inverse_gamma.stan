// Linear regression with Zellner's g-prior and an inverse-gamma prior on the error variance, or a
// half-t prior on its root, on sufficient statistics.
//
//   y           ~ N(X beta, sigma^2 I)
//   beta        ~ N(beta0, g sigma^2 (P'P)^-1)
//   1 / sigma^2 ~ Gamma(sigma_df / 2, sigma_sum_squares / 2),  or  sigma ~ half-t
//
// For the g-prior P'P = X'X, less the constant direction if the intercept is flat. A flat prior has
// P = 0. A normal prior in the data's own units does not scale with sigma: beta ~ N(beta0, (P'P)^-1).
//
// Coordinates. y is in units of an estimate of sigma, and beta = origin + T theta, where the fixed
// matrix T makes both X'X and P'P diagonal. Each sum of squares is then a quadratic in theta,
//
//   sum_squares - 2 cross' theta + sum(precision .* theta^2),
//
// so a gradient costs O(p), whatever the number of rows. The statistics come from the data and
// from the prior. Any origin and any such T give the same posterior of beta.
//
// Change of variables. NUTS moves z and w, which are close to standard normal:
//
//   1 / sigma = log1p_exp(w_center + w_scale w) / softplus_scale
//   theta     = center(sigma) + scale(sigma) .* z
//
// The first is linear where sigma is small and exponential where it is large, which avoids the
// steep gradient that log(sigma) has with few rows. The Jacobians are in the target, so poor
// constants cost time and leave the posterior unchanged.
data {
  int<lower=1> n;
  int<lower=1> p;
  real<lower=0> g;

  vector<lower=0>[p] data_precision;    // the diagonal of T'X'X T
  vector[p] data_cross;                 // T'X'(y - X origin)
  real<lower=0> data_sum_squares;       // |y - X origin|^2

  vector<lower=0>[p] prior_precision;   // the diagonal of T'P'P T
  vector[p] prior_cross;                // T'P'P (beta0 - origin)
  real<lower=0> prior_sum_squares;      // |P (beta0 - origin)|^2
  int<lower=0> prior_rank;              // the number of rows of P
  int<lower=0, upper=1> prior_scales_with_sigma;

  // The prior of sigma is an inverse-gamma factor times a half-t one; either may be constant.
  real sigma_df;
  real<lower=0> sigma_sum_squares;
  real<lower=0> sigma_half_t_df;
  real<lower=0> sigma_half_t_inverse_scale;

  real w_center;
  real<lower=0> w_scale;
  real<lower=0> softplus_scale;
}
transformed data {
  vector[p] relative_scale = inv_sqrt(data_precision + prior_precision / g);
  vector[p] center = square(relative_scale) .* (data_cross + prior_cross / g);
}
parameters {
  vector[p] z;
  real w;
}
model {
  // Change of variables, with its Jacobians.
  real x = w_center + w_scale * w;
  real sigma = softplus_scale / log1p_exp(x);
  real log_sigma = log(sigma);
  real precision = inv_square(sigma);
  target += log_inv_logit(x) + 2 * log_sigma;

  vector[p] theta;
  if (prior_scales_with_sigma) {
    theta = center + relative_scale .* (sigma * z);
    target += p * log_sigma;
  } else {
    vector[p] scale = inv_sqrt(precision * data_precision + prior_precision);
    theta = scale .* (scale .* (precision * data_cross + prior_cross) + z);
    target += sum(log(scale));
  }
  vector[p] theta_squared = square(theta);

  // inverse-gamma prior on sigma^2, as a density of sigma
  target += -(sigma_df + 1) * log_sigma - 0.5 * precision * sigma_sum_squares;
  // half-t prior on sigma
  target += -0.5 * (sigma_half_t_df + 1)
            * log1p(square(sigma * sigma_half_t_inverse_scale) / sigma_half_t_df);

  real prior_distance = prior_sum_squares - 2 * dot_product(prior_cross, theta)
                        + dot_product(prior_precision, theta_squared);
  if (prior_scales_with_sigma) {
    // g-prior: P (beta - beta0) ~ N(0, g sigma^2 I)
    target += -prior_rank * log_sigma - 0.5 * precision * prior_distance / g;
  } else {
    // normal prior: P (beta - beta0) ~ N(0, I)
    target += -0.5 * prior_distance;
  }

  // likelihood: y - X beta ~ N(0, sigma^2 I)
  real residual_sum_squares = data_sum_squares - 2 * dot_product(data_cross, theta)
                              + dot_product(data_precision, theta_squared);
  target += -n * log_sigma - 0.5 * precision * residual_sum_squares;
}
